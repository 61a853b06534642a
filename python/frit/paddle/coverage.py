"""Which nodes of a block frit computes, and why it leaves the others to Paddle."""

from frit._core import Error
from frit._support.report import Failures
from frit.paddle.lowering.sizes import Known
from frit.paddle.lowering.table import Role, lowering_of
from frit.paddle.program import Block, Node
from frit.paddle.translation import Translation

# They do no work on elements.
BOOKKEEPING = ("part", "outline", "sizes", "assume", "create_array", "array_length")


def role_of(node: Node) -> Role:
    found = lowering_of(node)
    return Role.REDUCTION if found is None else found.role


def computes(node: Node) -> bool:
    return node.op not in BOOKKEEPING and role_of(node) is not Role.VIEW


class Coverage:
    def __init__(self, block: Block, trial: Translation, failures: Failures) -> None:
        """`trial` is a translation of its own, to try each node in."""
        self.covered: set[Node] = set()
        self.reasons: dict[Node, str] = {}
        self.repeated: set[Node] = set()
        """Those that depend on sizes alone. frit and Paddle each compute what they need of them."""
        self.readers: dict[Node, list[Node]] = {node: [] for node in block.nodes}
        with trial.trace:
            for node in block.nodes:
                for x in node.inputs:
                    self.readers.get(x, []).append(node)
                try:
                    self.try_lowering(node, trial)
                except Error as error:
                    self.reasons[node] = str(error)
                except Exception as error:
                    self.reasons[node] = failures.note(f"lowering {node.op}", error)
        self.keep_integer_gradients(block)
        self.keep_together(block)
        self.spare_copies(block)
        for node in block.nodes:
            if node in self.covered and self.is_repeated(node, trial):
                self.repeated.add(node)

    def try_lowering(self, node: Node, trial: Translation) -> None:
        if node.op == "part" and node.inputs[0] not in self.covered:
            raise Error("")
        for x in node.inputs:
            if x not in trial.values:
                trial.add_input(x)
        trial.lower(node)
        self.covered.add(node)

    def refuse(self, node: Node, reason: str) -> None:
        self.covered.discard(node)
        self.reasons.setdefault(node, reason)

    def keep_integer_gradients(self, block: Block) -> None:
        """Paddle takes a gradient back through a cast to integers, rounding it on the way."""
        stack = [x for x in block.nodes if x.op == "cast" and x.is_inexact]
        seen = set()
        while stack:
            node = stack.pop()
            carriers = [
                x for x in node.differentiable_inputs() if x.needs_gradient and not x.is_inexact
            ]
            if node not in seen and node in self.readers and (carriers or not node.is_inexact):
                self.refuse(node, "Paddle gives its integers a gradient")
                seen.add(node)
                stack += carriers

    def keep_together(self, block: Block) -> None:
        """Only tensors cross between frit and Paddle: neither arrays, nor lists of results."""
        results = set(block.results)
        neighbours: dict[Node, list[Node]] = {node: [] for node in block.nodes}
        for node in block.nodes:
            for x in node.inputs:
                if x in neighbours and (x.is_array or node.op == "part"):
                    neighbours[x].append(node)
                    neighbours[node].append(x)
        stack = [x for x in block.nodes if x not in self.covered or (x.is_array and x in results)]
        while stack:
            node = stack.pop()
            why = "it shares an array with an op that stays in Paddle"
            self.refuse(node, self.reasons.get(node) or why)
            stack += [x for x in neighbours[node] if x in self.covered]

    def spare_copies(self, block: Block) -> None:
        """A view that Paddle takes of its own tensor costs nothing, where frit would copy it."""
        theirs = set()
        for node in block.nodes:
            if node in self.covered and role_of(node) is Role.VIEW:
                base = node.arguments[0]
                theirs |= {node} if base in theirs or base not in self.covered else set()
        results = set(block.results)
        for node in reversed(block.nodes):
            if node in theirs and (
                node in results or not self.covered.issuperset(self.readers[node])
            ):
                self.refuse(node, "")

    def is_repeated(self, node: Node, trial: Translation) -> bool:
        if node.op == "outline":
            return node.inputs[0] not in self.covered or node.inputs[0] in self.repeated
        if node.op == "part" or node.op.startswith("array"):
            return False
        if isinstance(trial.values[node], Known):
            return True
        is_cheap = role_of(node) is not Role.REDUCTION and node.type is not None
        return is_cheap and self.repeated.issuperset(node.inputs)

"""What a user could change for frit to do better."""

from collections.abc import Iterator

from torch import fx

from frit._torch.exposure import paths_to_losses
from frit._torch.lowering.table import Role, aten
from frit._torch.mutations import uses_of
from frit._torch.region import role_of
from frit._torch.sizes import hint_of

PRODUCTS = (aten.mm.default, aten.addmm.default, aten.bmm.default)
# With fewer, logits are no larger than a model's other tensors.
LEAST_CLASSES = 1000


def is_returned(node: fx.Node) -> bool:
    return any(x.op == "output" for x in uses_of(node, lambda x: role_of(x) is Role.VIEW))


def advice_on_heads(graph: fx.Graph) -> Iterator[str]:
    for path in paths_to_losses(graph):
        classes = path[0].meta["val"].shape[1:2]
        if not any(hint_of(size) >= LEAST_CLASSES for size in classes):
            continue
        if path[-1].target in PRODUCTS and any(map(is_returned, path)):
            yield (
                "A loss head is not streamed, since the function returns its logits. Compile one "
                "that returns only the loss, such as lambda **batch: model(**batch).loss."
            )
        elif path[-1].op == "placeholder":
            yield (
                "A loss head is not streamed, since its logits come from outside the graph. If a "
                "graph break parts them from the loss, fullgraph=True shows where."
            )

"""The command line of `./dev bench`."""

import argparse
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from bench.harness.processes import ROOT
from bench.harness.report import TITLES, Failure

PARTS = {
    "workloads": "13 programs beside eager PyTorch, Inductor, XLA and a copy",
    "bf16": "the same in bf16, against f32",
    "sweep": "three programs over row lengths and row counts",
    "stream": "100 different shapes from a cold start",
    "threads": "one thread against several",
    "latency": "the first result, and the cost of a call",
    "compile": "the first result of whole programs, as they grow",
    "rnn": "a loop of 1,000 steps",
    "layouts": "other orders of axes, beside the row-major program and eager PyTorch",
    "updates": "writes to a cache, optimizers, scatters and joins, beside eager PyTorch",
    "cliffs": "random programs, layouts, dtypes and shapes, beside eager PyTorch",
    "products": "matrix products of random sizes, dtypes and transposes, beside MKL and OpenBLAS",
    "chains": "attention and other chains of products, beside eager, Inductor and ATen's fused op",
    "alone": "ResNet-18, top-k sampling and per-example gradients, beside eager and XLA",
    "paddle": "Paddle programs, beside dynamic mode and Paddle's to_static",
    "models": "training steps of whole models, and their first steps, beside eager and Inductor",
    "serving": "generation and sentence embeddings, beside eager and ONNX Runtime",
    "head": "time and peak memory of a language model's loss head",
    "gpt2": "a whole training step that returns only its loss",
    "native": "the workloads from C++, by direction, on the CPU or a GPU",
    "cuda": "counts of the CUDA kernels' traffic, with no GPU",
}
ON_REQUEST = ("alone", "models", "serving", "head", "gpt2", "native", "cuda")
OPS = ("softmax", "cross_entropy", "layer_norm")


@dataclass(frozen=True)
class Options:
    parts: list[str]
    out: Path
    warm: bool
    publish: bool
    contestants: list[str] | None
    threads: int
    seconds: float
    rounds: int
    workloads: list[str] | None
    ops: list[str]
    lengths: list[int] | None
    rows: list[int] | None
    elements: int
    row_length: int
    shapes: int
    draws: int
    seed: int
    tokens: int
    samples: int
    device: str
    tiny: bool
    programs: Path

    def among(self, *contestants: str) -> list[str]:
        """Those of a part's contestants that were asked for."""
        return [name for name in contestants if not self.contestants or name in self.contestants]

    def some_of(self, *contestants: str) -> list[str]:
        if chosen := self.among(*contestants):
            return chosen
        raise Failure(f"--contestants names none of this part's: {', '.join(contestants)}")

    def workloads_among(self, known: Iterable[str]) -> list[str]:
        known = list(known)
        for name in self.workloads or ():
            if name not in known:
                raise Failure(f"there is no workload named {name}: there are {', '.join(known)}")
        return self.workloads or known


def count(text: str) -> int:
    if not text.isdigit() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a whole number above 0, got {text}")
    return int(text)


def parse_options() -> Options:
    listing = [
        f"  {name:<10} {about}{' (only when named)' * (name in ON_REQUEST)}"
        for name, about in PARTS.items()
    ]
    parser = argparse.ArgumentParser(
        prog="./dev bench",
        description="Checks and times frit beside its peers. See docs/benchmarks.md.",
        epilog="\n".join(["parts:", *listing]),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("parts", nargs="*", metavar="PART")
    add("--out", type=Path, default=ROOT / "out/bench", help="for JSON, Markdown and charts")
    add("--warm", action="store_true", help="only fill Inductor's cache for the workloads")
    add("--publish", action="store_true", help="only copy earlier results from --out into docs/")
    add("--contestants", nargs="+", choices=TITLES, metavar="NAME", help=", ".join(TITLES))
    add("--threads", type=count, default=2)
    add("--seconds", type=float, default=0.5, help="for a figure; a tenth of it in the sweep")
    add("--rounds", type=count, default=5, help="how many turns each contestant takes")
    add("--workloads", nargs="+", metavar="NAME", help="the default is all")
    add("--ops", nargs="+", choices=OPS, default=list(OPS), help="for sweep and stream")

    add = parser.add_argument_group("sweep").add_argument
    add("--lengths", nargs="+", type=count, metavar="N", help="only these row lengths")
    add("--rows", nargs="+", type=count, metavar="N", help="only these row counts")
    add("--elements", type=count, default=1 << 22, help="the total size, as the length varies")
    add("--row-length", type=count, default=40, help="the length, as the row count varies")

    add = parser.add_argument_group("stream").add_argument
    add("--shapes", type=count, default=100, help="how many")

    add = parser.add_argument_group("cliffs and products").add_argument
    add("--draws", type=count, default=300, help="how many programs")
    add("--seed", type=int, default=0, help="of the first; each has the next")

    add = parser.add_argument_group("head").add_argument
    add("--tokens", type=count, default=8192)
    add("--samples", type=count, default=2, help="timed steps of each contestant")

    add = parser.add_argument_group("native").add_argument
    add("--device", choices=["cpu", "cuda"], default="cpu")
    add("--tiny", action="store_true", help="rehearse on tiny inputs")
    add("--programs", type=Path, default=ROOT / "build/bench", help="the folder of frit_bench")

    given = parser.parse_args()
    usual = [part for part in PARTS if part not in ON_REQUEST]
    if given.device == "cuda" or given.tiny:
        usual = ["native"]
    if given.warm:
        usual = ["workloads"]
    given.parts = given.parts or (list(PARTS) if given.publish else usual)
    given.programs = given.programs.resolve()
    if unknown := [part for part in given.parts if part not in PARTS]:
        parser.error(f"there is no part named {unknown[0]}: there are {', '.join(PARTS)}")
    if not given.seconds > 0:
        parser.error(f"--seconds must be above 0, got {given.seconds}")
    if (given.device == "cuda" or given.tiny) and given.parts != ["native"]:
        parser.error("only the part 'native' takes --device cuda and --tiny")
    if given.warm and given.parts != ["workloads"]:
        parser.error("only the part 'workloads' takes --warm")
    return Options(**vars(given))

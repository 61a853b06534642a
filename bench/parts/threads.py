"""One thread against several, on tensors that fit in the cache, where arithmetic is the limit."""

import functools
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor
from tqdm import tqdm

import frit
from bench.harness.options import Options
from bench.harness.race import Race
from bench.harness.report import Failure, Section, figure, table, times
from bench.programs.row_ops import ROW_OPS, RowOp, logits
from bench.programs.steps import Step

GELU = RowOp("gelu", F.gelu, lambda x: frit.gelu(x), ("{rows} {length}",), logits)
SHAPES = [(1024, 1024), (1, 1 << 20)]


def on_threads(threads: int, step: Step) -> Sequence[Tensor]:
    # frit and PyTorch share OpenMP's pool, and so its size.
    if torch.get_num_threads() != threads:
        torch.set_num_threads(threads)
    return step()


def run(options: Options) -> Section:
    if options.threads == 1:
        raise Failure("this part compares one thread with --threads, which is also 1")
    section = Section()
    counts = {"1 thread": 1, f"{options.threads} threads": options.threads}
    plan = [(op, *shape) for op in (GELU, *ROW_OPS.values()) for shape in SHAPES]
    lines = []
    for op, rows, length in tqdm(plan, "threads", leave=False, disable=None):
        problem = op.problem(rows, length)
        step = problem.step(op.jit())
        steps = {title: functools.partial(on_threads, n, step) for title, n in counts.items()}
        error = problem.check(steps, section.problems)
        race = Race(steps)
        race.run(options.seconds, 2 * options.rounds)
        ms = race.ms()
        section.data[problem.label] = {"ms": ms, "error": error}
        one, several = ms.values()
        line = {"Program": op.name, "Rows x length": f"{rows:,} x {length:,}"}
        line |= {title: figure(value) for title, value in ms.items()}
        lines.append(line | {"Speed-up": times(one / several)})
    section.blocks = ["Milliseconds for a step through `frit.jit`.", table(lines)]
    return section

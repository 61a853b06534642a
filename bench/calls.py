"""Times a call on tiny arrays through `frit.jit` and `jax.jit`.

    ./dev python -m bench.calls

It prints the table in docs/python.md.
"""

import functools
import statistics
import timeit
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import torch

import frit
from bench.harness import machine
from bench.harness.report import figure, print_table

ROUNDS, CALLS = 40, 200


def main() -> None:
    jax.config.update("jax_platforms", "cpu")  # type: ignore[no-untyped-call]
    x = np.random.default_rng(0).random((4, 4), np.float32)
    ours, theirs = frit.jit(frit.softmax), jax.jit(jax.nn.softmax)
    arrays = {"NumPy": x, "PyTorch": torch.from_numpy(x), "JAX": jax.numpy.asarray(x)}
    calls: dict[tuple[str, str], Callable[[], Any]] = {}
    for kind, array in arrays.items():
        np.testing.assert_allclose(ours(array), theirs(x), rtol=1e-6)
        calls["frit.jit", kind] = functools.partial(ours, array)
        if kind != "PyTorch":
            calls["jax.jit", kind] = functools.partial(theirs, array)
    laps: dict[tuple[str, str], list[float]] = {key: [] for key in calls}
    for _ in range(ROUNDS):
        for key, call in calls.items():
            laps[key].append(timeit.timeit(call, number=CALLS) / CALLS * 1e6)

    rows: dict[str, dict[str, str]] = {}
    for (name, kind), us in laps.items():
        row = rows.setdefault(name, {"Softmax of f32[4, 4], us": f"`{name}`"})
        row[kind] = figure(statistics.median(us))
    print_table(list(rows.values()))
    print(f"Measured on {machine.processor(torch.get_num_threads())}; JAX {jax.__version__}.")


if __name__ == "__main__":
    main()

"""Lets a call's results take the memory of the arrays that are donated to it."""

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from frit._core import Inputs, Program
from frit._support.programs import Programs


def can_write_numpy(x: Any) -> bool:
    return type(x) is np.ndarray and x.flags.writeable and x.flags.aligned


def can_write_torch(x: Any) -> bool:
    torch = sys.modules["torch"]
    return (
        type(x) in (torch.Tensor, torch.nn.Parameter)
        and x.data_ptr() % x.itemsize == 0
        and (not x.is_inference() or torch.is_inference_mode_enabled())
    )


def can_write_paddle(x: Any) -> bool:
    return isinstance(x, sys.modules["paddle"].Tensor)


def run_with_donations(
    programs: Programs, program: Program, donated: Sequence[int], leaves: list[Any], inputs: Inputs
) -> list[Any]:
    """Only an array of the results' own library can become one of them, and none of JAX's."""
    library = getattr(programs.from_dlpack, "__module__", "numpy").partition(".")[0]
    can_write = {"numpy": can_write_numpy, "torch": can_write_torch, "paddle": can_write_paddle}
    test = can_write.get(library, lambda _: False)
    places = [at for at in donated if test(leaves[at]) and leaves[at].ndim > 0]
    given = [leaves[at] for at in places]
    # A backward pass that needs their old values then fails, and does not read the new ones.
    if library == "torch":
        sys.modules["torch"].autograd.graph.increment_version(given)
    for x in given if library == "paddle" else ():
        x._bump_inplace_version()
    results = program.run_in_place(inputs, programs.from_dlpack, {}, places)
    if library == "torch":
        return [y.detach() if y.requires_grad else y for y in results]
    return (
        [y if y.stop_gradient else y.detach() for y in results] if library == "paddle" else results
    )

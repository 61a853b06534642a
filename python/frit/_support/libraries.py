"""What DLPack does not say of an array, for each library that has a way of its own to say it."""

import copy
import sys
from typing import Any

import numpy as np


def is_of(array: Any, library: str, name: str = "Tensor") -> bool:
    """A library that has not been imported has made no arrays."""
    return isinstance(array, getattr(sys.modules.get(library), name, ()))


def records_gradients(library: str) -> bool:
    return bool(sys.modules[library].is_grad_enabled())


def needs_gradient(array: Any) -> bool:
    """Whether the array's own library would now record what is computed from it."""
    if is_of(array, "torch"):
        return bool(array.requires_grad) and records_gradients("torch")
    return is_of(array, "paddle") and not array.stop_gradient and records_gradients("paddle")


def copy_of(array: Any) -> Any:
    """The array as it is now, whatever later happens to it. Gradients flow through the copy."""
    if is_of(array, "torch") or is_of(array, "paddle"):
        return array.clone()
    if is_of(array, "jax", "Array"):  # It never changes.
        return array
    return copy.deepcopy(array) if hasattr(array, "__dlpack__") else np.array(array)


def same_elements(a: Any, b: Any) -> bool:
    """Whether two arrays agree in every bit."""
    if a is b:
        return True
    if is_of(a, "torch") and is_of(b, "torch"):
        torch = sys.modules["torch"]
        return (a.shape, a.dtype, a.device) == (b.shape, b.dtype, b.device) and torch.equal(
            *(x.detach().resolve_conj().resolve_neg().ravel().view(torch.uint8) for x in (a, b))
        )
    a, b = np.asarray(a), np.asarray(b)
    return (a.shape, a.dtype) == (b.shape, b.dtype) and bool(a.tobytes() == b.tobytes())


def layout_of(array: Any) -> tuple[Any, ...] | None:
    """Equal for two views of the same elements, while both live. None if that cannot be told."""
    if isinstance(array, np.ndarray):
        return array.__array_interface__["data"][0], array.shape, array.strides, array.dtype
    if is_of(array, "torch") and array.layout == sys.modules["torch"].strided:
        return array.data_ptr(), array.shape, array.stride(), array.dtype, array.requires_grad
    return None

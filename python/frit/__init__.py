"""A fusion JIT compiler for tensor programs whose sizes are symbols.

step = frit.jit(frit.value_and_grad(loss))
model = torch.compile(model, backend="frit")
layer = frit.paddle.to_static(layer)
"""

import importlib as _importlib
from typing import Any as _Any

from frit import _core
from frit._control import TensorArray as TensorArray
from frit._control import checkpoint as checkpoint
from frit._control import cond as cond
from frit._control import scan as scan
from frit._control import while_loop as while_loop
from frit._core import DType as DType
from frit._core import Error as Error
from frit._core import InternalError as InternalError
from frit._core import clear_cache as clear_cache
from frit._explain import explain as explain
from frit._gradients import grad as grad
from frit._gradients import stop_gradient as stop_gradient
from frit._gradients import value_and_grad as value_and_grad
from frit._gradients import vjp as vjp
from frit._jit import jit as jit
from frit._ops import *  # noqa: F403
from frit._support.pool import empty_pool as empty_pool
from frit._support.trees import tree_map as tree_map
from frit._traced.saved import load as load
from frit._transforms.batching import vmap as vmap
from frit._transforms.custom import custom_vjp as custom_vjp
from frit._transforms.derivatives import hessian as hessian
from frit._transforms.derivatives import jacfwd as jacfwd
from frit._transforms.derivatives import jacrev as jacrev
from frit._transforms.derivatives import jvp as jvp
from frit._values import Dim as Dim
from frit._values import Value as Value
from frit._values.methods import debug_print as debug_print

__version__ = _core.version

boolean = DType.boolean
u8 = DType.u8
i8 = DType.i8
i32 = DType.i32
i64 = DType.i64
f16 = DType.f16
bf16 = DType.bf16
f32 = DType.f32
f64 = DType.f64


def __getattr__(name: str) -> _Any:
    """`frit.paddle` imports Paddle, which takes seconds, so that waits until it is used."""
    if name != "paddle":
        raise AttributeError(f"module 'frit' has no attribute {name!r}")
    return _importlib.import_module("frit.paddle")

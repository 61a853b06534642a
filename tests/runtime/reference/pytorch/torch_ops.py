"""frit's names for ops, bound to PyTorch's own functions, to evaluate the op table with."""

import math

import torch
import torch.nn.functional as F

DTYPES = {
    "bool": torch.bool,
    "u8": torch.uint8,
    "i8": torch.int8,
    "i32": torch.int32,
    "i64": torch.int64,
    "f16": torch.float16,
    "bf16": torch.bfloat16,
    "f32": torch.float32,
    "f64": torch.float64,
}


def axes_of(x, axis):
    if axis is None:
        return list(range(x.dim()))
    return axis if isinstance(axis, list) else [axis]


def reduction(function):
    def call(x, axis=None, keepdims=False, **options):
        return function(x, dim=axis, keepdim=keepdims, **options)

    return call


def extreme(function):
    return lambda x, axis=None, keepdims=False: function(x, axes_of(x, axis), keepdims)


def over_one_axis(function):
    """For a function that PyTorch has only over one axis or all: merges several into one."""

    def call(x, axis=None, keepdims=False):
        if not isinstance(axis, list):
            return function(x) if axis is None else function(x, axis, keepdims)
        result = function(x.movedim(axis, list(range(-len(axis), 0))).flatten(-len(axis)), -1)
        kept = [1 if at in axis else size for at, size in enumerate(x.shape)]
        return result.reshape(kept) if keepdims else result

    return call


def slice_of(x, axis, start=None, end=None, step=1):
    return x[(slice(None),) * (axis % x.dim()) + (slice(start, end, min(step, 2**40)),)]


class StraightThrough(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, value):
        if not x.is_floating_point():
            raise RuntimeError("an integer has no gradient to take")
        return value.to(x.dtype).expand_as(x).clone()

    @staticmethod
    def backward(ctx, dy):
        return dy, None


def gate(x, flag):
    if not x.is_floating_point():
        raise RuntimeError("only gradients are gated")
    return torch.where(flag, x, 0)


def matmul(a, b, out_dtype=None):
    if out_dtype not in (None, a.dtype) and not (a.is_floating_point() and a.element_size() == 2):
        raise RuntimeError("only halves give another dtype")
    return a @ b if out_dtype is None else a.to(out_dtype) @ b.to(out_dtype)


def swiglu(x, axis=-1):
    gate, up = x.chunk(2, axis)
    return F.silu(gate) * up


def split_mix(state):
    """The generator of Steele, Lea and Flood."""
    while True:
        state = (state + 0x9E3779B97F4A7C15) % 2**64
        z = (state ^ state >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        z = (z ^ z >> 27) * 0x94D049BB133111EB % 2**64
        yield z ^ z >> 31


def moments(x, axes):
    wide = x.to(torch.promote_types(x.dtype, torch.float32)) if x.is_floating_point() else x
    mean = wide.mean(axes, keepdim=True)
    return mean, (wide - mean).square().sum(axes, keepdim=True)


def dropout(x, seed, p=0.5, training=True):
    own = F.dropout(x, p, training)
    if not training or p in (0, 1):
        return own
    draws = split_mix(next(split_mix(int(seed))))
    kept = [((next(draws) ^ 2**63) >> 33) >= int(p * 2**31) for _ in range(x.numel())]
    return x * (torch.tensor(kept, dtype=x.dtype).reshape(x.shape) / (1 - p))


def draws_of(seed, shape, dtype, count=1):
    if not dtype.is_floating_point:
        raise RuntimeError("only real numbers are drawn")
    draws = split_mix(next(split_mix(int(seed))))
    every = [next(draws) for _ in range(math.prod(shape) * count)]
    return [every[at::count] for at in range(count)]


def fractions(draws, shape, dtype):
    digits = 1 - round(math.log2(torch.finfo(dtype).eps))
    return torch.tensor(
        [(x >> 64 - digits) / 2**digits for x in draws], dtype=torch.float64
    ).reshape(shape)


def waits(draws, shape):
    return torch.tensor([-math.log1p(-x / 2**64) for x in draws], dtype=torch.float64).reshape(
        shape
    )


def uniform(shape, seed, low=0, high=1, dtype=torch.float32):
    return (low + (high - low) * fractions(*draws_of(seed, shape, dtype), shape, dtype)).to(dtype)


def normal(shape, seed, mean, std, dtype):
    first, second = draws_of(seed, shape, dtype, 2)
    angle = fractions(second, shape, torch.promote_types(dtype, torch.float32)) * math.pi
    return (mean + std * (2 * waits(first, shape)).sqrt() * angle.cos()).to(dtype)


def categorical(logits, seed):
    return (logits - waits(*draws_of(seed, logits.shape, logits.dtype), logits.shape).log()).argmax(
        -1
    )


def topk(x, k, axis=-1, largest=True):
    """PyTorch's own leaves the order of ties open."""
    values, places = (
        y.narrow(axis, 0, k) for y in x.sort(stable=True, dim=axis, descending=largest)
    )
    torch.testing.assert_close(values, x.topk(k, axis, largest).values, equal_nan=True)
    return values, places


def einsum(equation, operands):
    """Without the search for an order, which fails on empty tensors."""
    return torch.ops.aten.einsum(equation, operands)


def only_floating(function):
    def call(x, *args, **kwargs):
        if not x.is_floating_point():
            raise RuntimeError("PyTorch's CPU alone takes some integers here")
        return function(x, *args, **kwargs)

    return call


class ScalesItsGradient(torch.autograd.Function):
    """The one custom gradient of the table."""

    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x.clone()

    @staticmethod
    def backward(ctx, dy):
        return dy * ctx.saved_tensors[0]


def batch_norm(x, running_mean=None, running_var=None, weight=None, bias=None, **options):
    """Spelled out for running statistics, which PyTorch's own does not differentiate."""
    if running_mean is None:
        return F.batch_norm(x, None, None, weight, bias, **options)
    unit = (x - running_mean[:, None]) * torch.rsqrt(running_var[:, None] + 1e-5)
    spelled = unit * weight[:, None] + bias[:, None]
    own = F.batch_norm(x, running_mean.detach(), running_var.detach(), weight, bias)
    return own.detach() + (spelled - spelled.detach()) if spelled.requires_grad else own


def batch_norm_update_stats(x, running_mean, running_var, momentum):
    stats = [running_mean.detach().clone(), running_var.detach().clone()]
    F.batch_norm(x, stats[0], stats[1], training=True, momentum=momentum)
    return stats


def class_loss(function):
    """PyTorch has no gradient for the weight of labels, so finite differences alone check it."""

    def call(x, target, weight=None, ignore_index=-100, reduction="mean", *rest, **options):
        if rest:
            options["label_smoothing"] = rest[0]
        if weight is not None and not target.is_floating_point():
            weight = undifferentiated(weight)
        return function(
            x, target, weight, ignore_index=ignore_index, reduction=reduction, **options
        )

    return call


def undifferentiated(x):
    x.unchecked = True
    return x.detach()


def binary_cross_entropy_with_logits(x, target, weight=None, reduction="mean", pos_weight=None):
    if weight is not None:
        weight, pos_weight = undifferentiated(weight), undifferentiated(pos_weight)
    return F.binary_cross_entropy_with_logits(
        x, target, weight, reduction=reduction, pos_weight=pos_weight
    )


def take_at(x, indices, mask):
    result = torch.zeros(mask.shape, dtype=x.dtype)
    return result.masked_scatter(mask, x[indices[0][mask]])


def put_at(base, indices, mask, values, combiner):
    return base.scatter_reduce(0, indices[0][mask], values[mask], "a" + combiner)


def as_tensor(values, like):
    return values if torch.is_tensor(values) else torch.tensor(values, dtype=like.dtype)


def as_state(values):
    return [x if isinstance(x, dict) else torch.as_tensor(x) for x in values]


def cond(predicate, then, otherwise, operands=()):
    results = (then if predicate else otherwise)(*operands)
    return results[0] if len(results) == 1 else results


def while_loop(condition, body, initial):
    state = as_state(initial if isinstance(initial, list) else [initial])
    while condition(*state)[0]:
        state = as_state(body(*state))
    return state if isinstance(initial, list) else state[0]


def array_length(array):
    """An array is a dictionary from indices to tensors."""
    return max(array, default=-1) + 1


def elements(array):
    return [array[i] for i in range(array_length(array))]


SAME_IN_TORCH = """
    abs add bitwise_and bitwise_left_shift bitwise_not bitwise_or bitwise_right_shift bitwise_xor
    bmm broadcast_to ceil chunk clamp clone concat copysign cos cumsum eq erf exp expm1 flatten
    floor fmod gather ge gt index_select isinf isnan le log log1p logical_and logical_not
    logical_or logical_xor lt masked_fill masked_scatter masked_select maximum minimum mul
    ne neg nonzero permute pow reciprocal relu remainder reshape round rsqrt scatter scatter_add
    sigmoid sign sin sqrt stack sub tanh tile transpose tril triu true_divide trunc unsqueeze where
    atan2 cummax cummin cumprod diagonal exp2 log2 repeat_interleave searchsorted
"""
SAME_IN_FUNCTIONAL = """
    elu embedding group_norm hardswish layer_norm leaky_relu linear one_hot pad rms_norm silu
    softplus interpolate max_pool2d scaled_dot_product_attention
"""
FLOATING_IN_FUNCTIONAL = """
    adaptive_avg_pool2d avg_pool2d conv1d conv2d conv_transpose1d conv_transpose2d
"""

NAMES = {
    **DTYPES,
    "none": None,
    "true": True,
    "false": False,
    "inf": math.inf,
    **{name: getattr(torch, name) for name in SAME_IN_TORCH.split()},
    **{name: getattr(F, name) for name in SAME_IN_FUNCTIONAL.split()},
    **{name: only_floating(getattr(F, name)) for name in FLOATING_IN_FUNCTIONAL.split()},
    "sort": lambda x: torch.sort(x, stable=True),
    "argsort": lambda x, axis=-1, descending=False: x.argsort(
        stable=True, dim=axis, descending=descending
    ),
    "std": reduction(torch.std),
    "norm": lambda x, p=2, axis=None, keepdims=False: torch.linalg.vector_norm(
        x, p, axis, keepdims
    ),
    "zeros": lambda shape, dtype: torch.zeros(shape, dtype=dtype),
    "ones": torch.ones,
    "eye": lambda n, m, dtype: torch.eye(n, m, dtype=dtype),
    "linspace": lambda start, end, steps, dtype: torch.linspace(
        start, end, steps, dtype=torch.float64
    ).to(dtype),
    "topk": topk,
    "einsum": einsum,
    "uniform": uniform,
    "normal": normal,
    "categorical": categorical,
    "refuse_gradient": lambda x, why: x,
    "debug_print": lambda x, label: x,
    "cast": lambda x, dtype: x.to(dtype),
    "stop_gradient": torch.detach,
    "gate": gate,
    "straight_through": StraightThrough.apply,
    "watch": lambda x, tag: x,
    "div": lambda a, b, rounding_mode=None: torch.div(a, b, rounding_mode=rounding_mode),
    "floor_divide": lambda a, b: torch.div(a, b, rounding_mode="floor"),
    "trunc_divide": lambda a, b: torch.div(a, b, rounding_mode="trunc"),
    "gelu": lambda x, approximate="none": F.gelu(x, approximate=approximate),
    "swiglu": swiglu,
    "matmul": matmul,
    "softmax": lambda x, axis=-1: torch.softmax(x, axis),
    "safe_softmax": lambda x, axis=-1: torch.ops.aten._safe_softmax(x, axis),
    "log_softmax": lambda x, axis=-1: torch.log_softmax(x, axis),
    "dropout": dropout,
    "view": torch.Tensor.view,
    "squeeze": lambda x, axis=None: x.squeeze(axes_of(x, axis)),
    "expand": torch.Tensor.expand,
    "expand_as": torch.Tensor.expand_as,
    "sum_to_shape": lambda x, shape: x.sum_to_size(shape).to(x.dtype),
    "slice": slice_of,
    "split": lambda x, sizes, axis=0: torch.split(x, sizes, axis),
    "flip": lambda x, axis=None: x.flip(axes_of(x, axis)),
    "roll": lambda x, shifts, axis=(): torch.roll(x, shifts, axis),
    "full": lambda shape, value, dtype=None: torch.full(shape, value, dtype=dtype),
    "full_like": torch.full_like,
    "zeros_like": torch.zeros_like,
    "ones_like": lambda x, dtype=None: torch.ones_like(x, dtype=dtype),
    "arange": torch.arange,
    "sum": reduction(torch.sum),
    "mean": reduction(torch.mean),
    "var": reduction(torch.var),
    "any": reduction(torch.any),
    "all": reduction(torch.all),
    "logsumexp": reduction(torch.logsumexp),
    "max": extreme(torch.amax),
    "min": extreme(torch.amin),
    "prod": over_one_axis(torch.prod),
    "argmax": over_one_axis(torch.argmax),
    "argmin": over_one_axis(torch.argmin),
    "index_put": lambda x, indices, values, accumulate=False: x.index_put(
        indices, as_tensor(values, x), accumulate
    ),
    "scatter_reduce": lambda x, axis, index, source, reduce, include_self=True: x.scatter_reduce(
        axis, index, source, reduce, include_self=include_self
    ),
    "instance_norm": lambda x, weight=None, bias=None: F.instance_norm(x, weight=weight, bias=bias),
    "batch_norm": batch_norm,
    "batch_norm_update_stats": batch_norm_update_stats,
    "cross_entropy": class_loss(F.cross_entropy),
    "nll_loss": class_loss(F.nll_loss),
    "binary_cross_entropy_with_logits": binary_cross_entropy_with_logits,
    "mse_loss": lambda x, target, reduction="mean": F.mse_loss(x, target, reduction=reduction),
    "kl_div": lambda x, target, reduction="mean", log_target=False: F.kl_div(
        x, target, reduction=reduction, log_target=log_target
    ),
    "cond": cond,
    "while_loop": while_loop,
    "tensor_array": lambda dtype, element_shape: {},
    "array_of": lambda tensors: dict(enumerate(tensors)),
    "array_write": lambda array, index, element: array | {int(index): element},
    "array_append": lambda array, element: array | {array_length(array): element},
    "array_read": lambda array, index: array[int(index)],
    "array_length": array_length,
    "array_sizes": lambda array, axis=0: torch.tensor([x.size(axis) for x in elements(array)]),
    "array_stack": lambda array, axis=0: torch.stack(elements(array), axis),
    "array_concat": lambda array, axis=0: torch.concat(elements(array), axis),
    "array_unstack": lambda x, axis=0: dict(enumerate(x.unbind(axis))),
    "array_split": lambda x, sizes, axis=0: dict(enumerate(x.split(sizes.tolist(), axis))),
    # The primitives, as far as the table uses them.
    "constant": lambda value, dtype: torch.tensor(value, dtype=dtype),
    "iota": torch.arange,
    "from_size": torch.tensor,
    "to_size": int,
    "map": lambda op, operands, dtype: getattr(torch, op)(*operands),
    "window": lambda x, axis, start, length, step=1: x.index_select(
        axis, start + torch.arange(length) * step
    ),
    "reduce": lambda x, axes, combiner: getattr(torch, "a" + combiner)(x, axes, True),
    "moments": moments,
    "scan": lambda x, axis: x.cumsum(axis, dtype=x.dtype),
    "sliding_windows": lambda x, axis, count, size, step, dilation: x.T[
        :, torch.arange(count)[:, None] * step + torch.arange(size) * dilation
    ].transpose(0, 1),
    "sorted_positions": lambda x, count, descending: x.argsort(stable=True, descending=descending)[
        :, :count
    ],
    "convolve": only_floating(
        lambda x, y, *_: torch.einsum("nctl,nol->oct", F.pad(x, (1, 1)).unfold(2, x.size(2), 1), y)
    ),
    "angle_of": only_floating(torch.atan2),
    "mapped": lambda op, arguments, *_: torch.vmap(lambda x: getattr(F, op)(x, *arguments[1:]))(
        arguments[0]
    ),
    "cotangent_of": only_floating(lambda x, operands: x),
    "custom_gradient": lambda value, hole, operands, terms: ScalesItsGradient.apply(*operands),
    "take_at": take_at,
    "put_at": put_at,
    "matrix_product": torch.bmm,
    "compact_rows": lambda x, mask, count: x[mask],
}

"""Random short programs on large tensors of random shapes, dtypes and layouts."""

import math
import random
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from bench.programs.either import Program, Torch

DTYPES = [torch.float32] * 5 + [torch.float64, torch.bfloat16, torch.float16, torch.int64]
SIZES = (2, 3, 5, 8, 12, 17, 32, 50, 64, 100, 128, 200, 513, 1024, 3000)
LAYOUTS = ("row-major", "row-major", "permuted", "permuted", "sliced", "stepped")

# Each is an expression in `x`, the value so far, whose axis `a` has `n` elements. `y` is the second
# input, `i` a vector of indices below `n`, `j` one for each element, and `b` a further axis.
WITH_SECOND = [
    "x + y",
    "x * y",
    "f.maximum(x, y)",
    "f.where(x > y, x, y * 2)",
    "f.concat([x, y * 2], {a})",
]
ON_ANY = [
    "x * 3 + 1",
    "f.abs(x)",
    "f.clamp(x, -1, 1)",
    "f.sum(x, {a})",
    "f.sum(x, [{a}, {b}])",
    "f.max(x, {a})",
    "f.cumsum(x, {a})",
    "f.flip(x, [{a}])",
    "f.roll(x, [3], [{a}])",
    "f.transpose(x, {a}, {b}) * 2",
    "x.reshape(-1) + 1",
    "f.concat([x, x[{before}:1] * 2], {a})",
    "f.stack([x, -x], {a})",
    "f.pad(x, [1, 2])",
    "x[{before}1:] - x[{before}:-1]",
    "f.index_select(x, {a}, i)",
    "f.gather(x, {a}, j)",
    "f.scatter_add(x, {a}, j, x)",
]
ON_FLOATS = [
    "f.tanh(x)",
    "f.gelu(x)",
    "f.sin(x)",
    "f.relu(x)",
    "f.log(f.abs(x) + 1)",
    "(f.abs(x) + 1) ** 0.3",
    "f.mean(x, {a})",
    "f.var(x, {a})",
    "f.logsumexp(x, {a})",
    "x - f.mean(x, {a}, True)",
    "f.softmax(x, {a})",
    "f.log_softmax(x, {a})",
    "f.layer_norm(x, [x.shape[-1]])",
    "f.cast(x, torch.float32) * 2",
]
LAST = ["f.argmax(x, {a})", "x > 0"]


@dataclass
class Draw:
    steps: list[str]
    inputs: dict[str, Tensor]
    layouts: list[str]

    def program(self) -> Program:
        scope: dict[str, Any] = {"torch": torch}
        lines = [f"def program(f, {', '.join(self.inputs)}):", *(f"x = {x}" for x in self.steps)]
        exec("\n    ".join([*lines, "return x"]), scope)
        program: Program = scope["program"]
        return program

    def __str__(self) -> str:
        x = self.inputs["x"]
        kind = f"{str(x.dtype).removeprefix('torch.')}{list(x.shape)}"
        gradient = ", with gradients" * x.requires_grad
        return f"`{'; '.join(self.steps)}` of {kind}, {' and '.join(self.layouts)}{gradient}"


def draw_shape(dice: random.Random) -> list[int]:
    elements = dice.randint(1 << 20, 1 << 22)
    while (
        math.prod(shape := dice.choices(SIZES, k=dice.choice([0, 1, 1, 2, 2, 3]))) > elements // 2
    ):
        pass
    shape.insert(dice.randint(0, len(shape)), -(-elements // math.prod(shape)))
    return shape


def draw_tensor(
    dice: random.Random, shape: list[int], dtype: Any, layout: str
) -> tuple[Tensor, str]:
    order, whole, part = list(range(len(shape))), list(shape), [slice(None)] * len(shape)
    axis = dice.randrange(len(shape))
    if layout == "permuted":
        dice.shuffle(order)
        layout = f"in the order {order}"
    elif layout == "sliced":
        whole[-1], part[-1] = shape[-1] + 7, slice(3, -4)
    elif layout == "stepped":
        whole[axis], part[axis] = 2 * shape[axis], slice(None, None, 2)
        layout = f"stepped along {axis}"
    elif layout == "repeated":
        whole[axis], layout = 1, f"repeated along {axis}"
    memory = torch.empty_permuted(whole, order).normal_() * (1 if dtype.is_floating_point else 9)
    return memory.to(dtype)[tuple(part)].expand(shape), layout


def draw(seed: int) -> Draw:
    dice = random.Random(seed)
    torch.manual_seed(seed)
    shape, dtype = draw_shape(dice), dice.choice(DTYPES)
    x, layout = draw_tensor(dice, shape, dtype, dice.choice(LAYOUTS))
    result = Draw([], {"x": x}, [layout])
    gradient = dtype.is_floating_point and dice.random() < 0.3
    count, value = dice.randint(1, 3), x
    while len(result.steps) < count and value.ndim > 0 and value.numel() > 1000:
        choices = (
            ON_ANY
            + ON_FLOATS * dtype.is_floating_point
            + WITH_SECOND * 2 * (value.shape == x.shape)
        )
        step = dice.choice(choices + LAST * (len(result.steps) == count - 1 and not gradient))
        a, b = dice.sample(range(value.ndim), 2) if value.ndim > 1 else (0, 0)
        names = compile(step := step.format(a=a, b=b, before=":, " * a), "", "eval").co_names
        is_taken = any(name in names and name in result.inputs for name in "ij")
        if is_taken or step.endswith("[0, 0])") or value.shape[a] < 2:
            continue
        if "y" in names and "y" not in result.inputs:
            kind = dice.choice([*LAYOUTS, "repeated"])
            result.inputs["y"], layout = draw_tensor(dice, shape, dtype, kind)
            result.layouts.append(layout)
        for name, sizes in ("i", value.shape[a : a + 1]), ("j", value.shape):
            if name in names:
                result.inputs[name] = torch.randint(value.shape[a], sizes)
        result.steps.append(step)
        value = eval(step, {"f": Torch(), "torch": torch}, result.inputs | {"x": value})
    for tensor in result.inputs.values():
        tensor.requires_grad_(gradient and tensor.is_floating_point())
    return result

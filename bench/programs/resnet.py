"""ResNet-18, written once for frit, for PyTorch and for JAX, whose layers `t` supplies."""

import math
from typing import Any

import numpy as np

WIDTHS = 64, 128, 256, 512
CLASSES = 1000


def make_parameters(seed: int = 0) -> dict[str, Any]:
    random = np.random.default_rng(seed)

    def weight(*shape: int) -> np.ndarray:
        return random.standard_normal(shape, np.float32) * np.float32(
            math.sqrt(2 / math.prod(shape[1:]))
        )

    def unit(inputs: int, outputs: int, size: int) -> list[np.ndarray]:
        return [
            weight(outputs, inputs, size, size),
            np.ones(outputs, "f4"),
            np.zeros(outputs, "f4"),
        ]

    blocks, inputs = [], WIDTHS[0]
    for width in WIDTHS:
        for _ in range(2):
            shortcut = [unit(inputs, width, 1)] if inputs != width else []
            blocks.append([unit(inputs, width, 3), unit(width, width, 3), *shortcut])
            inputs = width
    head = [weight(CLASSES, inputs), np.zeros(CLASSES, "f4")]
    return {"stem": unit(3, WIDTHS[0], 7), "blocks": blocks, "head": head}


def loss(t: Any, parameters: dict[str, Any], images: Any, labels: Any) -> Any:
    def unit(x: Any, weights: list[Any], stride: int, padding: int) -> Any:
        kernel, scale, shift = weights
        x = t.conv2d(x, kernel, None, stride, padding)
        return t.batch_norm(x, None, None, scale, shift, True)

    x = t.max_pool2d(t.relu(unit(images, parameters["stem"], 2, 3)), 3, 2, 1)
    for first, second, *shortcut in parameters["blocks"]:
        y = unit(t.relu(unit(x, first, 2 if shortcut else 1, 1)), second, 1, 1)
        x = t.relu(y + (unit(x, shortcut[0], 2, 0) if shortcut else x))
    return t.cross_entropy(t.linear(x.mean((2, 3)), *parameters["head"]), labels)

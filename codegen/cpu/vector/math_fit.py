"""Fits the polynomials of math.cpp by the Remez exchange, and prints math_coefficients.h."""

import struct
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import groupby
from typing import Any

from mpmath import mp

Function = Callable[[Any], Any]
mp.dps = 60


@dataclass
class Fit:
    """Minimises the largest `weight(x) * |P(x) - target(x)|` on [low, high]."""

    formula: str
    target: Function
    weight: Function
    low: float
    high: float

    def solve(self, terms: int) -> list[Any]:
        # Chebyshev nodes avoid the ends and 0, where the targets are 0/0.
        count = 30 * terms
        middle, radius = (self.low + self.high) / 2, (self.high - self.low) / 2
        grid = [middle - radius * mp.cospi((i + mp.mpf(0.5)) / count) for i in range(count)]
        return remez(grid, [self.target(x) for x in grid], [self.weight(x) for x in grid], terms)


def remez(grid: list[Any], values: list[Any], weights: list[Any], terms: int) -> list[Any]:
    nodes = [round((k + 0.3) * len(grid) / (terms + 1)) for k in range(terms + 1)]
    for _ in range(40):
        rows = [
            [grid[i] ** power for power in range(terms)] + [(-1) ** k / weights[i]]
            for k, i in enumerate(nodes)
        ]
        *coefficients, level = mp.lu_solve(rows, [values[i] for i in nodes])
        errors = [
            w * (mp.polyval(coefficients[::-1], x) - y)
            for x, y, w in zip(grid, values, weights, strict=True)
        ]
        if max(map(abs, errors)) < 1.01 * abs(level):
            return list(coefficients)
        nodes = alternating_peaks(errors, terms + 1)
    raise ArithmeticError("the exchange does not converge")


def alternating_peaks(errors: list[Any], count: int) -> list[int]:
    runs = groupby(range(len(errors)), key=lambda i: errors[i] > 0)
    peaks = [max(run, key=lambda i: abs(errors[i])) for _, run in runs]
    while len(peaks) > count:
        peaks.pop(0 if abs(errors[peaks[0]]) < abs(errors[peaks[-1]]) else -1)
    return peaks


def to_f32(x: Any) -> float:
    return float(struct.unpack("f", struct.pack("f", float(x)))[0])


def erf_fit(high: float) -> Fit:
    # Where erfc is negligible, the floor on the weight still keeps the exponent near its value.
    return Fit(
        f"-log(erfc(x)) = x + x P(x) on [0, {high}]",
        lambda x: -mp.log(mp.erfc(x)) / x - 1,
        lambda x: x * (mp.erfc(x) + 10 * mp.erfc(high)) / mp.erf(x),
        0,
        high,
    )


def tables() -> Iterator[tuple[str, Fit, int]]:
    exp = Fit(
        "exp(r) = 1 + r P(r) for |r| <= log(2) / 2",
        lambda r: mp.expm1(r) / r,
        lambda r: abs(r) / mp.exp(r),
        -0.3467,
        0.3467,
    )
    expm1 = Fit(
        "expm1(r) = r + r^2 P(r) for |r| <= log(2) / 2",
        lambda r: (mp.expm1(r) - r) / r**2,
        lambda r: r**2 / abs(mp.expm1(r)),
        -0.3467,
        0.3467,
    )
    log = Fit(
        "log(1 + f) = f + f^2 P(f) for 1 + f in [sqrt(1/2), sqrt(2)]",
        lambda f: (mp.log1p(f) - f) / f**2,
        lambda f: f**2 / abs(mp.log1p(f)),
        -0.2929,
        0.4143,
    )
    atanh = Fit(
        "log((1 + s) / (1 - s)) = s P(s^2) for |s| <= 0.1716, to the 34 bits that f32 pow needs",
        lambda z: 2 * mp.atanh(mp.sqrt(z)) / mp.sqrt(z),
        lambda _: 1,
        0,
        0.02945,
    )
    sin = Fit(
        "sin(r) = r + r^3 P(r^2) for |r| a little past pi / 2",
        lambda z: (mp.sin(mp.sqrt(z)) / mp.sqrt(z) - 1) / z,
        lambda z: z * mp.sqrt(z) / mp.sin(mp.sqrt(z)),
        0,
        2.52,
    )
    quarter_sin = Fit(
        "sin(r) = r + r^3 P(r^2) for |r| a little past pi / 4", sin.target, sin.weight, 0, 0.62
    )
    quarter_cos = Fit(
        "cos(r) = 1 - r^2 / 2 + r^4 P(r^2) for |r| a little past pi / 4",
        lambda z: (mp.cos(mp.sqrt(z)) - 1 + z / 2) / z**2,
        lambda z: z**2,
        0,
        0.62,
    )
    atanh_tail = Fit(
        "log((1 + s) / (1 - s)) = 2 s + 2 s^3 / 3 + s^5 P(s^2) for |s| <= 0.1716",
        lambda z: (atanh.target(z) - 2 - 2 * z / 3) / z**2,
        lambda z: z**2,
        0,
        0.02945,
    )
    yield from [("exp_f32", exp, 5), ("exp_f64", exp, 11)]
    yield from [("expm1_f32", expm1, 5), ("expm1_f64", expm1, 10)]
    yield from [("log_f32", log, 8), ("log_f64", log, 20)]
    yield from [("erf_f32", erf_fit(4), 8), ("erf_f64", erf_fit(6), 24)]
    yield from [("atanh_f64", atanh, 5), ("short_exp_f64", exp, 7), ("sin_f32", sin, 5)]
    yield from [("sin_f64", quarter_sin, 6), ("cos_f64", quarter_cos, 6)]
    yield from [("atanh_tail_f64", atanh_tail, 7)]


def main() -> None:
    print("#pragma once\n\n// Printed by math_fit.py. The constant term comes first.\n")
    print("#include <array>\n\nnamespace frit::cpu::coefficients {\n")
    for name, fit, terms in tables():
        values = [to_f32(c) if name.endswith("f32") else float(c) for c in fit.solve(terms)]
        print(f"/// {fit.formula}.")
        print(f"inline constexpr std::array {name} = {{{', '.join(map(repr, values))}}};")
    print("\n}  // namespace frit::cpu::coefficients")


if __name__ == "__main__":
    main()

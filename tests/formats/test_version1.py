"""Files in version 1 of the text format, which every later frit must read with the same meaning.

When a test here fails, mend frit: nothing in version1/ may change.
"""

import hashlib
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest

FOLDER = Path(__file__).with_name("version1")


def expressions():
    x = np.array([[0.5, 1, 2, 3], [4, 0.25, 1.5, 8]])
    shift = np.array([1, 0, 3, 2])
    weight = np.array([1, 2, 3, 4], np.float32)
    left, right = x[:, :2], x[:, 2:]
    moved = x * 1.5 + 1
    casts = {"bool": "?", "u8": "u1", "i8": "i1", "i32": "i4", "i64": "i8", "f16": "f2"}
    casts |= {"bf16": "f4", "f32": "f4"}
    return {"x": x, "rows": shift, "größe": np.True_, "重み": weight}, {
        "arithmetic": -x + +x * 2 - x / 4 + x**2 + x // 0.75 + x % 1.5,
        "product": x @ x.T,
        "bits": (shift << 3 >> 1 | 1) ^ ~shift & 6,
        "compared": np.stack([x == 1, x != 1, x < 1, x <= 1, x > 1, x >= 1]),
        "special": np.array([np.inf, -np.inf, np.nan, -0.0, 1e-5], np.float32),
        "chosen": weight,
        "sizes": np.array([2**3**2 // 100 + -7 % 4 - (1 << 1), 4, 9, 1, 0, 1, 7, 2]),
        "scaled": x / 4,
        "counted": np.arange(6),
        "sum": (left * right).sum(),
        "dx": np.hstack([right, left]),
        "only": np.hstack([0 * left, left]),
        "loss": ((left - right) ** 2).sum(),
        **{f"as_{name}": moved.astype(code) for name, code in casts.items()},
        "as_f64": shift.astype(float),
    }


def functions():
    x = np.array([0.5, 2])
    total = (3 * x**2 + x + x**4).sum()
    return {"x": x, "steps": np.int64(3)}, {
        "y": np.hstack([x**4, x**2]),
        "total": total,
        "count": np.int64(2),
        "lengths": np.array([2, 4, 4]),
        "dx": 6 * x + 1 + 4 * x**3,
        "halved": total / 32,
    }


# A listing is what `Graph::str` wrote for the file of that name.
KNOWN = {
    "expressions.frit": expressions,
    "expressions_listing.frit": expressions,
    "functions.frit": functions,
    "functions_listing.frit": functions,
}


def check(build_folder, folder, text, known, *options):
    inputs, wanted = known()
    (folder / "p.frit").write_bytes(text)
    for name, array in inputs.items():
        np.save(folder / name, array)
    files = [f"{name}={name}.npy" for name in inputs]
    command = [build_folder / "frit", "run", "p.frit", *files, "--out=out", *options]
    subprocess.run(command, cwd=folder, check=True)
    got = {path.stem: np.load(path) for path in (folder / "out").iterdir()}
    assert got.keys() == wanted.keys()
    # Every value is exact in its dtype.
    for name, want in wanted.items():
        np.testing.assert_array_equal(got[name], want, name, strict=True)


@pytest.mark.parametrize("name", KNOWN)
def test_a_file_gives_its_known_results(name, build_folder, tmp_path):
    check(build_folder, tmp_path, (FOLDER / name).read_bytes(), KNOWN[name])


SAVED_AS = {
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
    "byte_order_mark": lambda text: "\ufeff" + text,
    "tabs": lambda text: text.replace(" ", "\t"),
    "pasted_spaces": lambda text: text.replace(", ", ",\u00a0").replace(" = ", "\u200b=\u3000"),
    "comments": lambda text: text.replace("\n", ' # “é” ) ] } " \\\n\n#\n'),
    "no_last_line_end": str.rstrip,
}


@pytest.mark.parametrize("form", SAVED_AS)
@pytest.mark.parametrize("name", ["expressions.frit", "functions.frit"])
def test_so_does_each_way_of_saving_it(name, form, build_folder, tmp_path):
    text = SAVED_AS[form]((FOLDER / name).read_text("utf-8")).encode()
    check(build_folder, tmp_path, text, KNOWN[name], "--device=reference")


def test_every_op_keeps_its_name_arguments_and_defaults(build_folder):
    listing = subprocess.check_output([build_folder / "frit", "ops"], text=True)
    for signature in (FOLDER / "ops.txt").read_text().splitlines():
        further_defaults = r"(, \w+=[^,]+)*"
        assert re.search(rf"^{re.escape(signature[:-1])}{further_defaults}\) ", listing, re.M)


def test_the_files_are_as_released():
    assert {path.name for path in FOLDER.iterdir()} == {*KNOWN, "ops.txt"}
    whole = b"".join(path.read_bytes() for path in sorted(FOLDER.iterdir()))
    assert hashlib.sha256(whole).hexdigest()[:16] == "89e4718c61c353c9"

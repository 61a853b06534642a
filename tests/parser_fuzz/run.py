"""Runs a parser's fuzzer from seeds and a dictionary: run.py text|npy [libFuzzer's options].

What it learns, and each input that fails, stays in build/parser_fuzz.
"""

import itertools
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np

ROOT = Path(__file__).resolve().parents[2]
FOLDER = ROOT / "build/parser_fuzz"
TEXT_WORDS = """input output require return size shape gradients cond while_loop fn( region( step as
    array( broadcast( broadcastable( true false none inf nan bool u8 i8 i32 i64 f16 bf16 f32 f64
    -1 0 9223372036854775807 2147483648 1e308 ** // << >> == <= >= != _k0 binds= axis= \\x5cx"""
NPY_WORDS = "descr fortran_order shape True False <f4 >i8 |b1 V2 |O 0, 4611686018427387904,"


def seed_text(seeds):
    for folder in ("examples", "bench", "tests"):
        for path in (ROOT / folder).rglob("*.frit"):
            (seeds / f"{folder}-{path.name}").write_bytes(path.read_bytes())
    # Every op, from the table that tests them.
    for path in (ROOT / "tests/frontend/ops/cases").glob("*.txt"):
        for number, (inputs, call) in enumerate(re.findall(r"(.*) -> (.*)", path.read_text())):
            types = re.findall(r"\w+: \w+\[.*?\]", inputs)
            lines = [
                "frit 1",
                *(f"input {each}" for each in types),
                f"r = {call.split(' with ')[0]}",
            ]
            text = re.sub(r"\bT\b", "f32", "\n".join([*lines, "output r"]))
            (seeds / f"{path.stem}{number}").write_text(text)
    ops = subprocess.check_output([ROOT / "build/frit", "ops"], text=True)
    return [*TEXT_WORDS.split(), *re.findall(r"^\w+\(", ops, re.MULTILINE)]


def seed_npy(seeds):
    forms = itertools.product([1, 2, 3], ["?", ">i4", "<f2", "V2"], [(), (0, 2), (2, 3, 2)])
    for number, (version, dtype, shape) in enumerate(forms):
        array = np.zeros(shape, dtype, "F" if version == 2 else "C")
        with (seeds / str(number)).open("wb") as file:
            np.lib.format.write_array(file, array, (version, 0))
    return NPY_WORDS.split()


def main(parser, *options):
    seeds, corpus = FOLDER / parser / "seeds", FOLDER / parser / "corpus"
    for folder in (seeds, corpus):
        folder.mkdir(parents=True, exist_ok=True)
    words = {"text": seed_text, "npy": seed_npy}[parser](seeds)
    dictionary = FOLDER / parser / "dictionary"
    dictionary.write_text("".join(f'"{word}"\n' for word in words))
    defaults = ["-max_total_time=180", "-timeout=20", "-max_len=4096", f"-dict={dictionary}"]
    defaults += [f"-artifact_prefix={FOLDER / parser}/"]
    program = FOLDER / f"{parser}_fuzzer"
    os.execv(program, [str(program), *defaults, *options, str(corpus), str(seeds)])


if __name__ == "__main__":
    main(*sys.argv[1:])

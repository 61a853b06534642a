"""Checks that each folder of the given C++ files includes only itself and those above it."""

import re
import sys
from pathlib import Path

# From the top. Folders in one row may not include each other.
LAYERS = [
    ["include"],
    ["support"],
    ["frontend"],
    ["fusion"],
    ["codegen"],
    ["runtime"],
    ["cli", "python"],
    ["tests"],
    ["bench"],
]
ROWS = {folder: row for row, folders in enumerate(LAYERS) for folder in folders}
# The public headers and the examples need nothing but those headers and the standard library.
PUBLIC = {"include", "examples"}


def why_not(folder: str, header: str) -> str | None:
    top = header.split("/")[0]
    owner = "include" if top == "frit" else top
    if top in (".", "..") or "/../" in header:
        return "includes are relative to the repository's root"
    if folder in PUBLIC:
        is_standard = re.fullmatch(r"\w+", header)
        return None if top == "frit" or is_standard else f"{folder}/ may use only the public API"
    if folder not in ROWS:
        return f"{folder}/ has no place among the layers in .ci/layers.py"
    if owner in ROWS and owner != folder and ROWS[owner] >= ROWS[folder]:
        return f"{folder}/ may include only the folders above it"
    return None


def main(files: list[str]) -> int:
    problems = [
        f"{file}:{number}: {found[1]}: {why}"
        for file in files
        for number, line in enumerate(Path(file).read_text().splitlines(), 1)
        if (found := re.match(r'\s*#\s*include\s*["<](.+?)[">]', line))
        and (why := why_not(Path(file).parts[0], found[1]))
    ]
    for problem in problems:
        print(problem)
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))

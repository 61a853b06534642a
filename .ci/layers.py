"""Checks the shape of the tree. Run it in the repository's root, on the C++ files.

- A C++ file includes only its own layer and earlier ones.
- A top folder has few loose files, which are those in none of its subfolders.
- No module of the Python package imports itself, by any chain of imports.
"""

import ast
import graphlib
import importlib.util
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path, PurePath

# In order. The layers of one row may not include each other. A layer is a folder with all that is
# under it, or, as `folder/*`, only the loose files of that folder.
LAYERS = [
    ["include"],
    ["support"],
    ["frontend/sizes"],
    ["frontend/ir"],
    ["frontend/primitives"],
    ["frontend/ops"],
    ["frontend/control"],
    ["frontend/autodiff"],
    ["frontend/transforms"],
    ["frontend/text"],
    ["fusion/rewrite"],
    ["fusion/tiles"],
    ["fusion/kernel"],
    ["fusion/group"],
    ["fusion/plan"],
    ["fusion/*"],  # After its subfolders: the pipeline runs them.
    ["codegen/*"],  # Before its subfolders: what the targets share.
    ["codegen/cpu", "codegen/cuda"],
    ["runtime/*"],  # Before its subfolders: tensors, and the interface of a device.
    ["runtime/cache"],
    ["runtime/cpu", "runtime/cuda", "runtime/dump"],
    ["runtime/exec"],
    ["runtime/files", "runtime/reference"],
    ["cli", "python/bindings", "examples"],
    ["tests"],
    ["bench"],
]
ROWS = {layer: row for row, layers in enumerate(LAYERS) for layer in layers}
TOP_FOLDERS = {layer.partition("/")[0] for layer in ROWS}
# Of the project's headers, these include only the public ones and their own.
SHELLS = {"cli", "python/bindings"}
# These include only the public headers and the standard library's.
PUBLIC = {"include", "examples"}

MOST_LOOSE_FILES = 8
# The examples are one flat list.
COUNTED_FOLDERS = sorted(TOP_FOLDERS - {"examples"} | {"python/frit"})
# The built package, since only that has the generated ops.
PACKAGE = Path("build/python/frit")


def layer_of(file: str) -> str | None:
    top, *rest = PurePath(file).parts
    part = rest[0] if len(rest) > 1 else "*"
    return next((layer for layer in (f"{top}/{part}", top) if layer in ROWS), None)


def why_not(layer: str, header: str) -> str | None:
    top = header.split("/")[0]
    if top in (".", "..") or "/../" in header:
        return "includes are relative to the repository's root"
    if top == "frit":
        return None
    if layer in PUBLIC:
        is_standard = re.fullmatch(r"\w+", header)
        return None if is_standard else f"{layer} may use only the public API"
    if top not in TOP_FOLDERS or (included := layer_of(header)) == layer:
        return None
    if layer in SHELLS:
        return f"{layer} may include only the public API and its own files"
    if included is None or ROWS[included] >= ROWS[layer]:
        return f"{layer} may include only the layers before it"
    return None


def bad_includes(file: str) -> Iterator[str]:
    if (layer := layer_of(file)) is None:
        yield f"{file}: its folder has no place among the layers in .ci/layers.py"
        return
    for number, line in enumerate(Path(file).read_text().splitlines(), 1):
        found = re.match(r'\s*#\s*include\s*["<](.+?)[">]', line)
        if found and (why := why_not(layer, found[1])):
            yield f"{file}:{number}: {found[1]}: {why}"


def crowded_folders() -> Iterator[str]:
    for folder in COUNTED_FOLDERS:
        count = sum(path.is_file() for path in Path(folder).glob("[!.]*"))
        if count > MOST_LOOSE_FILES:
            yield f"{folder}: has {count} loose files, and may have {MOST_LOOSE_FILES}"


def modules_in(package: Path) -> dict[str, Path]:
    """By name. An extension is represented by its stub."""
    modules = {}
    for folder, _, names in os.walk(package, followlinks=True):
        for path in (Path(folder, name) for name in names if name.endswith((".py", ".pyi"))):
            parts = path.relative_to(package.parent).with_suffix("").parts
            modules[".".join(parts).removesuffix(".__init__")] = path
    return modules


def imports_of(name: str, modules: dict[str, Path]) -> set[str]:
    """Those inside functions and under `TYPE_CHECKING` count too."""
    path = modules[name]
    package = name if path.stem == "__init__" else name.rpartition(".")[0]
    found: set[str] = set()
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            found |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            source = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            members = (f"{source}.{alias.name}" for alias in node.names)
            found |= {member if member in modules else source for member in members}
    return found & modules.keys()


def import_circles(package: Path) -> Iterator[str]:
    modules = modules_in(package)
    if not modules:
        yield f"{package}: is not built, so its imports cannot be checked"
    imports = {name: sorted(imports_of(name, modules)) for name in sorted(modules)}
    while True:
        try:
            graphlib.TopologicalSorter(imports).prepare()
            return
        except graphlib.CycleError as error:
            circle = error.args[1][::-1]
            yield f"an import circle: {' -> '.join(circle)}"
            imports[circle[0]].remove(circle[1])


def main(files: list[str]) -> int:
    problems = [problem for file in files for problem in bad_includes(file)]
    problems += [*crowded_folders(), *import_circles(PACKAGE)]
    for problem in problems:
        print(problem)
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))

"""The installed package: what it exports, and that it works away from the build.

tests/docs builds the manual's C++ against it, as an outside project.
"""

import re
import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
# GCC leaves operators out of the listing that `declared_functions` reads.
OPERATORS = {"+": "pl", "-": "mi", "*": "ml", "/": "dv", "%": "rm"}


def output_of(*command, **options):
    return subprocess.check_output(command, text=True, **options)


def demangled(names):
    return set(output_of("c++filt", input="\n".join(names)).splitlines())


def symbols(*arguments):
    lines = output_of("nm", "--defined-only", "--portability", *arguments).splitlines()
    return {name: kind for name, kind, *_ in map(str.split, lines)}


def as_one_file(include, name, seen):
    if name in seen:
        return ""
    seen.add(name)
    text = (include / name).read_text().replace("#pragma once", "")
    return re.sub(r'#include "(.+)"', lambda found: as_one_file(include, found[1], seen), text)


def declared_functions(include, folder):
    """What the headers declare and do not define, as the compiler reads them.

    GCC's generator of Ada bindings is the one way to have it name functions that are never used.
    """
    seen: set[str] = set()
    text = as_one_file(include, "frit/frit.h", seen)
    assert seen == {f"frit/{header.name}" for header in (include / "frit").iterdir()}
    # These need no library, but the compiler emits nothing to show it.
    text = re.sub(r".*= (default|delete);.*", "", text.replace("() = default;", "() {}"))
    for sign, code in OPERATORS.items():
        text = text.replace(f"Dim operator{sign}(", f"Dim operator_{code}(")
    (folder / "api.cpp").write_text(text)
    flags = ["-std=c++20", "-fdump-ada-spec-slim", "-fkeep-inline-functions"]
    subprocess.run(["g++", *flags, "-c", "api.cpp"], cwd=folder, check=True)
    listing = (folder / "api_cpp.ads").read_text()
    names = demangled(re.findall(r'(?:External_Name =>|CPP_Constructor \(\w+,) "(\w+)"', listing))
    for sign, code in OPERATORS.items():
        names = {name.replace(f"operator_{code}(", f"operator{sign}(") for name in names}
    return {name for name in names if "(" in name} - demangled(symbols(folder / "api.o")), text


def test_the_library_exports_the_public_headers_and_nothing_else(installed, tmp_path):
    declared, text = declared_functions(installed / "include", tmp_path)
    (library,) = installed.glob("lib*/libfrit.so")
    exported = symbols("--dynamic", library)
    assert demangled(name for name, kind in exported.items() if kind == "T") == declared

    # The rest is what any user of a class emits too: its inline functions and type information.
    classes = "|".join(re.findall(r"^(?:class|struct) (\w+) [:{]", text, re.MULTILINE))
    a_class = rf"frit::(reference::)?({classes})"
    comparison = rf"frit::operator==\({a_class} "
    of_a_class = re.compile(rf"(typeinfo (name )?for )?{a_class}(::|$)|{comparison}")
    rest = demangled(name for name, kind in exported.items() if kind != "T")
    assert {name for name in rest if not of_a_class.match(name)} == set()
    assert {"typeinfo for frit::Error", "typeinfo for frit::InternalError"} <= rest


def test_the_installed_command_runs(installed):
    program = installed / "bin/frit"
    assert "agrees" in output_of(program, "run", ROOT / "examples/softmax.frit", "--check")
    (loaded,) = re.findall(r"libfrit\S* => (\S+)", output_of("ldd", program))
    assert Path(loaded).is_relative_to(installed)

"""Rewrites the end of ops.md, which lists the ops: list_ops.py FRIT_COMMAND.

Signatures, kinds and meanings come from the op registry, and families from the public headers.
"""

import re
import subprocess
import sys
from pathlib import Path

PAGE = Path(__file__).resolve().with_name("ops.md")
HEADERS = PAGE.parents[1] / "include/frit"
MARK = "<!-- `./dev docs` generates the rest of this page from the op registry. -->\n"


def families() -> dict[str, set[str]]:
    """The functions under each of the comments that divide ops.h, and those of control.h."""
    _, *parts = re.split(r"\n\n// ([^.,\n]+).*\n\n", (HEADERS / "ops.h").read_text())[2:]
    sections = dict(zip(parts[::2], parts[1::2], strict=True))
    sections["Arrays"] = (HEADERS / "control.h").read_text()
    return {
        title: set(re.findall(r"^\S+ (\w+)\(", text, re.MULTILINE))
        for title, text in sections.items()
    }


def current_page(command: str | Path) -> str:
    listing = subprocess.check_output([command, "ops"], text=True)
    rows = {}
    for name, arguments, kind, summary in re.findall(r"(\w+)(\(.*\))  \[(\w+)\]\n +(.*)", listing):
        meaning = re.sub(r"([*|<\[])", r"\\\1", summary)
        rows[name] = f"| `{name}{arguments}` | {kind} | {meaning} |\n"
    page = PAGE.read_text().partition(MARK)[0] + MARK
    for title, names in [*families().items(), ("Only in the text form", set(rows))]:
        if table := "".join(rows.pop(name) for name in sorted(names & set(rows))):
            page += f"\n### {title}\n\n| Op | Kind | Meaning |\n|---|---|---|\n{table}"
    return page


if __name__ == "__main__":
    PAGE.write_text(current_page(sys.argv[1]))

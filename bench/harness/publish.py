"""Copies saved results into the manual."""

import json
import re
import shutil

from bench.harness.options import Options
from bench.harness.processes import ROOT
from bench.harness.report import Failure

PAGE = ROOT / "docs/benchmarks.md"


def publish(options: Options) -> list[str]:
    """Replaces what lies between `<!-- PART -->` and `<!-- end -->`. Gives the parts it found."""
    page = PAGE.read_text()
    published = []
    for part in options.parts:
        saved = options.out / f"{part}.md"
        place = re.search(rf"<!-- {part} -->\n(.*?)<!-- end -->", page, re.DOTALL)
        if not place or not saved.exists():
            continue
        if problems := json.loads(saved.with_suffix(".json").read_text())["problems"]:
            raise Failure(f"{saved} is from a run that failed: {problems[0]}")
        page = f"{page[: place.start(1)]}\n{saved.read_text()}\n{page[place.end(1) :]}"
        published.append(part)
    if not published:
        raise Failure(f"{options.out} has no results of these parts: {', '.join(options.parts)}")
    for part in published:
        if (chart := options.out / f"{part}.svg").exists():
            shutil.copy(chart, PAGE.parent)
    PAGE.write_text(page)
    return published

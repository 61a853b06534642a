"""What frit tried and could not do. ATen does that work, and the report says so."""

import logging

from frit._core import Error
from frit._torch.report import Report

log = logging.getLogger("frit")


class Failures:
    def __init__(self, report: Report) -> None:
        self.report = report

    def note(self, what: str, error: Exception) -> str:
        """Gives the line for the report. All but frit's own refusals are bugs, and so warnings."""
        summary = str(error).strip().partition("\n")[0]
        line = f"{what} failed: {type(error).__name__}: {summary}"
        if line not in self.report.failures:
            self.report.failures.append(line)
            level = logging.INFO if isinstance(error, Error) else logging.WARNING
            traceback = error if log.isEnabledFor(logging.INFO) else None
            log.log(level, "frit leaves work to ATen, since %s", line, exc_info=traceback)
        return line

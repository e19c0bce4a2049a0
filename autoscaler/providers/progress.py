"""The interface through which a long command reports its steps."""

from typing import Protocol

from autoscaler.providers.node_logs import Step, steps_in


class Report(Protocol):
    def begin(self, title: str) -> None: ...
    def end(self, seconds: float | None = None) -> None:
        """Left out, the time since `begin`."""

    def warn(self, message: str) -> None: ...
    def progress(self, name: str, done: int, total: int) -> None: ...


class LogSteps:
    """Reports each step of a growing log once, with the time that it took on its machine."""

    def __init__(self, report: Report, where: str) -> None:
        self._report, self._where = report, where
        self.shown: list[Step] = []

    def show(self, log: str) -> None:
        for step in steps_in(log):
            if step in self.shown:
                continue
            if step.is_warning:
                self._report.warn(step.title.removeprefix("warning: "))
            elif step.is_work:
                last = next((each for each in reversed(self.shown) if each.is_work), None)
                self._report.end(step.at - last.at if last else None)
                self._report.begin(f"{self._where}: {step.title}")
            self.shown.append(step)

"""Progress bars and notes, on standard error."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager

from numba.core import event
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TaskID, TextColumn, TimeRemainingColumn

from covis.runtime.progress import report_progress

_LOG_EVERY = 10.0


class _Bars:
    """Live bars on a terminal. In a log, one line every few seconds."""

    def __init__(self, progress: Progress) -> None:
        self._progress = progress
        self._tasks: dict[str, TaskID] = {}
        self._last_line = time.monotonic()

    def __call__(self, task: str, done: int, total: int | None) -> None:
        if task not in self._tasks:
            self._tasks[task] = self._progress.add_task(task)
        self._progress.update(self._tasks[task], completed=done, total=total)
        if done == total:
            self._progress.remove_task(self._tasks.pop(task))
        elif self._progress.disable and time.monotonic() - self._last_line > _LOG_EVERY:
            self._last_line = time.monotonic()
            self._progress.console.print(f"{task}: {done}/{total or '?'}")


class _Notes(logging.Handler):
    def __init__(self, console: Console) -> None:
        super().__init__()
        self._console = console

    def emit(self, record: logging.LogRecord) -> None:
        self._console.print(record.getMessage())


class _CompileNotice(event.Listener):
    said = False

    def on_start(self, happening: event.Event) -> None:
        if not self.said and happening.data["dispatcher"].py_func.__module__.startswith("covis."):
            self.said = True
            logging.getLogger("covis").warning("Compiling the CPU kernels. This happens once.")

    def on_end(self, happening: event.Event) -> None:
        pass


@contextmanager
def terminal() -> Iterator[None]:
    console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
    columns = TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn(), TimeRemainingColumn()
    progress = Progress(
        *columns, console=console, transient=True, redirect_stdout=False, disable=not console.is_terminal
    )
    notes = _Notes(console)
    logging.getLogger("covis").addHandler(notes)
    try:
        with progress, report_progress(_Bars(progress)), event.install_listener("numba:compile", _CompileNotice()):
            yield
    finally:
        logging.getLogger("covis").removeHandler(notes)

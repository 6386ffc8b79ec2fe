"""Progress of long work, sent to whoever listens. The library itself prints nothing."""

from collections.abc import Callable, Iterable, Iterator, Sized
from contextlib import contextmanager
from contextvars import ContextVar

Listener = Callable[[str, int, int | None], None]
"""Called with the task's name, the steps done and the total if it is known. A task ends with done == total."""

_listener: ContextVar[Listener] = ContextVar("progress", default=lambda task, done, total: None)


@contextmanager
def report_progress(listener: Listener) -> Iterator[None]:
    """Send the progress of all covis calls inside the block to `listener`."""
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


def track[Item](items: Iterable[Item], task: str, total: int | None = None) -> Iterator[Item]:
    listener = _listener.get()
    total = len(items) if isinstance(items, Sized) else total
    done = 0
    listener(task, done, total)
    for done, item in enumerate(items, 1):
        yield item
        listener(task, done, total)
    if done != total:
        listener(task, done, done)

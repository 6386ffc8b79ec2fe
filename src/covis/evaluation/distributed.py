"""Sharing jobs among the processes that torchrun starts, through the key-value store that it runs."""

import itertools
import os
import time
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from threading import Event, Thread

import torch.distributed as dist

from covis.runtime.errors import CovisError, first_line
from covis.runtime.progress import track

_BEAT, _POLL = 2.0, 0.1
_SILENT_POLLS = 600
"""A process whose heartbeat stands still for this many polls has died."""
_calls = itertools.count()


def _launched() -> bool:
    return dist.is_available() and dist.is_torchelastic_launched() and int(os.environ["WORLD_SIZE"]) > 1


def is_leader() -> bool:
    return not _launched() or os.environ["RANK"] == "0"


def share(purpose: str, jobs: Sequence[str], work: Callable[[Sequence[int]], Iterable[str]]) -> list[str]:
    """The answers to all jobs. Each is worked by one of the processes that came with the same `purpose`.

    `work` answers the jobs at some indices. A process that is alone gives it all at once.
    """
    if not _launched():
        return list(track(work(range(len(jobs))), "Sequences", len(jobs)))
    try:
        store, _, _ = next(dist.rendezvous("env://"))
        store = dist.PrefixStore(f"covis/{next(_calls)}/{purpose}", store)
        return share_through(store, jobs, lambda index: "".join(work([index])))
    except dist.DistError as error:
        raise CovisError(f"lost the other processes ({first_line(error)}): start the job again to resume") from error


def share_through(store: "dist.Store", jobs: Sequence[str], work: Callable[[int], str]) -> list[str]:
    """Each process takes the next free job, so that long sequences and slow machines hold up no others."""
    me = uuid.uuid4().hex

    def take(index: int, owner: str) -> None:
        if store.compare_set(f"owner/{jobs[index]}", owner, me).decode() == me:
            store.set(f"answer/{jobs[index]}", work(index))

    def answer(index: int) -> str:
        heard, silent = None, 0
        while not store.check([f"answer/{jobs[index]}"]):
            owner = store.get(f"owner/{jobs[index]}").decode()
            beat = owner, store.add(f"beat/{owner}", 0)
            heard, silent = beat, silent + 1 if beat == heard else 0
            if silent >= _SILENT_POLLS:
                take(index, owner)
            time.sleep(_POLL)
        return store.get(f"answer/{jobs[index]}").decode()

    with _heartbeat(store, f"beat/{me}"):
        for index in track(range(len(jobs)), "Sequences"):
            take(index, "")
        return [answer(index) for index in range(len(jobs))]


@contextmanager
def _heartbeat(store: "dist.Store", key: str) -> Iterator[None]:
    ended = Event()

    def beat() -> None:
        with suppress(dist.DistError):  # The main thread reports a lost store.
            while not ended.wait(_BEAT):
                store.add(key, 1)

    thread = Thread(target=beat)
    thread.start()
    try:
        yield
    finally:
        ended.set()
        thread.join()

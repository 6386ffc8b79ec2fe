"""The only way that a command writes its results."""

import errno
import json
import os
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from covis.runtime.errors import CovisError, reading
from covis.runtime.files import to_json, write_text

FORMAT = 1
MANIFEST = ".covis.json"
_NO_ROOM = errno.ENOSPC, errno.EDQUOT, errno.EFBIG


class OutputFolder:
    """A folder that is locked against other runs, and in which a command replaces only what it wrote before.

    Results go to a hidden staging folder, and take their places together when the block ends. Files of the command's
    last run that this one did not write again are then deleted, unless they were edited or are inputs.

        with OutputFolder(out, "score", scene.files) as folder:
            folder.claim(["scores.json"], overwrite)
            write_text(folder / "scores.json", text)

    Args:
        path: The folder. It is made if need be.
        command: Who owns the files. Commands can share a folder, as long as their files have different names.
        inputs: The files that the command reads.
        unrecorded: Finds the command's files in a folder whose manifest does not list the command.
    """

    def __init__(
        self,
        path: Path,
        command: str,
        inputs: Iterable[Path] = (),
        unrecorded: Callable[[Path], Iterable[str]] = lambda folder: (),
    ) -> None:
        self.path, self.staging = path, path / ".covis-staging"
        self._command, self._inputs, self._unrecorded = command, _identities(inputs), unrecorded

    def __enter__(self) -> "OutputFolder":
        with ExitStack() as stack:
            stack.enter_context(_workplace(self.path, self.staging))
            self._owners = _read_manifest(self.path / MANIFEST)
            if self._command not in self._owners:
                taken = {name for sizes in self._owners.values() for name in sizes}
                self._owners[self._command] = _sizes(self.path, set(self._unrecorded(self.path)) - taken)
            self._own = self._owners[self._command]
            stack.push(lambda kind, *_: None if kind else self._finish())
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *outcome: Any) -> None:
        self._stack.__exit__(*outcome)

    def __truediv__(self, name: str) -> Path:
        """Where to write the result of this name."""
        (self.staging / name).parent.mkdir(parents=True, exist_ok=True)
        return self.staging / name

    def owns(self, name: str) -> bool:
        return name in self._own and (self.path / name).exists()

    def claim(self, names: Iterable[str], overwrite: bool) -> None:
        """Refuse, before long work starts, if these results could not be saved.

        A name that ends in a slash is a subfolder that would be spoilt by mixing: it must be new, empty or ours.
        """
        for name in sorted(names, key=lambda name: _identity(self.path / name) not in self._inputs):
            self._require_free(name)
        if not overwrite and (earlier := next(filter(self.owns, sorted(self._own)), None)):
            raise CovisError(f"{self.path} already holds {earlier}: choose another folder, or pass --overwrite")

    def publish(self, *names: str) -> None:
        """Move staged files into place now, as a checkpoint must be. They last until other results replace them."""
        for name in names:
            self._require_free(name)
        self._own |= _sizes(self.staging, names)
        self._record()  # First, so that a run that is killed here still knows its files.
        for name in names:
            (self.path / name).parent.mkdir(parents=True, exist_ok=True)
            (self.staging / name).replace(self.path / name)

    def remove(self, name: str) -> None:
        """Delete one of our files, and the subfolders that this empties."""
        if self.owns(name) and _identity(self.path / name) not in self._inputs:
            (self.path / name).unlink()
            with suppress(OSError):
                for parent in Path(name).parents[:-1]:
                    (self.path / parent).rmdir()
        self._own.pop(name, None)

    def _finish(self) -> None:
        staged = (path for path in self.staging.rglob("*") if path.is_file() and path.name != MANIFEST)
        if results := sorted(path.relative_to(self.staging).as_posix() for path in staged):
            self.publish(*results)
            for name, size in _sizes(self.path, self._own.keys() - results).items():
                if size == self._own[name]:
                    self.remove(name)
            self._owners[self._command] = _sizes(self.path, results)
            self._record()

    def _require_free(self, name: str) -> None:
        target = self.path / name
        if name.endswith("/"):
            taken = any(target.glob("[!.]*")) and not any(own.startswith(name) for own in self._own)
        elif _identity(target) in self._inputs:
            raise CovisError(f"the results would replace the input {target}: choose another folder")
        else:
            taken = os.path.lexists(target) and name not in self._own
        if taken:
            raise CovisError(
                f"{self.path} holds {name}, which covis {self._command} did not write: move it, or write elsewhere"
            )

    def _record(self) -> None:
        write_text(self.staging / MANIFEST, to_json({"format": FORMAT, "files": self._owners}))
        (self.staging / MANIFEST).replace(self.path / MANIFEST)


@contextmanager
def output_file(path: Path, inputs: Iterable[Path], overwrite: bool) -> Iterator[Path]:
    """Where to write a result that is one file. The user named it, so `overwrite` replaces any file but an input."""
    if _identity(path) in _identities(inputs):
        raise CovisError(f"{path} is the scene's own file: choose another name")
    with _workplace(path, path.with_name(f".{path.name}.covis-staging")) as staging:
        if os.path.lexists(path) and not overwrite:
            raise CovisError(f"{path} already exists: choose another name, or pass --overwrite")
        yield staging / path.name
        (staging / path.name).replace(path)


@contextmanager
def _workplace(result: Path, staging: Path) -> Iterator[Path]:
    """An empty staging folder, under a lock that the system releases if the process dies."""
    lock = FileLock(staging.with_name(f"{staging.name}.lock"))
    try:
        staging.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise CovisError(f"cannot make the folder {staging.parent}: {error.strerror}") from error
    try:
        lock.acquire(blocking=False)
    except Timeout as error:
        raise CovisError(f"another covis run is writing {result}: wait for it, or choose another place") from error
    try:
        shutil.rmtree(staging, ignore_errors=True)
        staging.mkdir()
        yield staging
    except Exception as error:
        if reason := _lack_of_room(error):
            raise CovisError(f"cannot write {result}: {reason}") from error
        raise
    finally:
        shutil.rmtree(staging, ignore_errors=True)
        with suppress(OSError):  # Windows deletes it on release.
            Path(lock.lock_file).unlink()
        lock.release()


def _lack_of_room(error: BaseException | None) -> str | None:
    """torch and safetensors wrap the system's message in errors of their own."""
    if error is None:
        return None
    reasons = [words for words in map(os.strerror, _NO_ROOM) if words in str(error)]
    return reasons[0] if reasons else _lack_of_room(error.__context__)


def _read_manifest(path: Path) -> dict[str, dict[str, int]]:
    """By command, each file's size. A folder may come from anyone, so names that lead out of it are ignored."""
    if not path.exists():
        return {}
    with reading(path, "a list of results"):
        manifest = json.loads(path.read_bytes())
        if manifest["format"] > FORMAT:
            raise ValueError("a newer covis wrote it")
        return {
            command: {name: sizes[name] for name in _sizes(path.parent, sizes)}
            for command, sizes in manifest["files"].items()
        }


def _sizes(folder: Path, names: Iterable[str]) -> dict[str, int]:
    """Of those that are files, and do not lead out of the folder."""
    inner = (name for name in names if not Path(name).anchor and ".." not in Path(name).parts)
    return {name: (folder / name).stat().st_size for name in sorted(inner) if (folder / name).is_file()}


def _identity(path: Path) -> tuple[int, int] | None:
    """The same through any link, and in any letter case."""
    with suppress(OSError):
        return (found := path.stat()).st_dev, found.st_ino
    return None


def _identities(paths: Iterable[Path]) -> set[tuple[int, int]]:
    return set(filter(None, map(_identity, paths)))

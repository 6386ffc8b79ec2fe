"""Which sequences of which methods are compared, and what is left out."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from covis.data.clips import BrokenClip, Clip
from covis.data.methods import Sequences, find_methods, find_sequences
from covis.evaluation.ranking import Failure
from covis.runtime.errors import CovisError, first_line, listed
from covis.workflows.comparing.measuring import Outcome

_NAMED_FAILURES = 8


@dataclass
class Candidate:
    """A method, or the real footage."""

    name: str
    found: Sequences
    clips: dict[str, Clip] = field(init=False)
    """Those that are still in the comparison."""
    outcomes: dict[str, Outcome] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.clips = {name: clip for name, clip in self.found.items() if isinstance(clip, Clip)}

    def keep(self, names: list[str]) -> None:
        self.clips = {name: self.clips[name] for name in names if name in self.clips}

    def record(self, name: str, outcome: Outcome) -> None:
        self.outcomes[name] = outcome
        if outcome.failure:
            del self.clips[name]

    def failures(self) -> Iterator[Failure]:
        for name, clip in self.found.items():
            if isinstance(clip, BrokenClip):
                yield Failure(self.name, name, first_line(clip.error))
            elif name in self.outcomes and (reason := self.outcomes[name].failure):
                yield Failure(self.name, name, reason)


class Selection:
    def __init__(self, root: Path, real: Path | None, own_folders: list[Path], *, lenient: bool) -> None:
        """`real` is a path, or the name of a folder in `root`. If `lenient`, what one method lacks is left out for
        all; otherwise it stays, to be counted as a failure."""
        self._lenient = lenient
        if real is not None and len(real.parts) == 1 and (root / real).is_dir():
            if real.exists() and not real.samefile(root / real):
                raise CovisError(
                    f"the real footage could be {real.resolve()} or {root / real}: give one of those paths"
                )
            real = root / real
        found = find_methods(root, own_folders if real is None else [*own_folders, real])
        self._root, self._all = root, [Candidate(name, sequences) for name, sequences in found.items()]
        if not any(found.values()):
            raise CovisError(f"{root} holds no methods: it must be laid out as ROOT/<method>/<sequence>")
        if real is not None and not real.exists():
            raise CovisError(f"{real} does not exist")
        self.real = Candidate(real.absolute().name, find_sequences(real)) if real else None
        self.narrow()

    def narrow(self) -> None:
        """To the methods that have a usable sequence, and the sequences that they may be compared on."""
        self.methods = [method for method in self._all if method.clips]
        if not self.methods:
            raise CovisError(f"no sequence could be scored: {self.failures()[0].reason}")
        having = [method.clips if self._lenient else method.found for method in self.methods]
        usable = list(dict.fromkeys(name for method in self.methods for name in method.clips))
        self.shared = [name for name in usable if all(name in names for names in having)]
        if not self.shared and (failures := self.failures()):
            broken = listed([f"{failure.method}/{failure.sequence}" for failure in failures])
            raise CovisError(f"the methods share no usable sequence. Broken: {broken}. {failures[0].reason}")
        if not self.shared:
            examples = listed([f"{method.name}/{next(iter(method.clips))}" for method in self.methods])
            raise CovisError(
                f"the methods in {self._root} share no usable sequence: they need the same names, and have {examples}"
            )
        self.keep(self.shared if self._lenient else usable)

    def keep(self, names: list[str]) -> None:
        self.shared = names
        for method in self.methods:
            method.keep(self.shared)
        if self.real and (same_scenes := [name for name in self.shared if name in self.real.clips]):
            self.real.keep(same_scenes)
        if self.real and not self.real.clips:
            reason = next((failure.reason for failure in self.real.failures()), "it holds no images or videos")
            raise CovisError(f"cannot use the real footage {self.real.name}: {reason}")

    @property
    def candidates(self) -> list[Candidate]:
        return [*self.methods, self.real] if self.real else self.methods

    def missing(self, method: Candidate) -> list[str]:
        names = dict.fromkeys(name for other in self.methods for name in other.found)
        return [name for name in names if name not in method.found]

    def failures(self) -> list[Failure]:
        return [failure for candidate in (*self._all, self.real) if candidate for failure in candidate.failures()]

    def notes(self) -> Iterator[str]:
        failures = self.failures()
        for failure in failures[:_NAMED_FAILURES]:
            fate = "" if failure.sequence in self.shared else ", and left out"
            yield f"{failure.method}/{failure.sequence} is broken{fate}: {failure.reason}"
        if rest := failures[_NAMED_FAILURES:]:
            yield f"Also broken: {listed([f'{f.method}/{f.sequence}' for f in rest])}. The JSON lists them all."
        for method in self._all:
            if not method.clips:
                yield f"{method.name} is not ranked: it has no usable sequence."
        if self.real and (lacking := [name for name in self.shared if name not in self.real.clips]):
            source = "the other shared sequences" if len(lacking) < len(self.shared) else "other scenes"
            yield f"The real footage lacks {listed(lacking)}, so the floor is from {source}."

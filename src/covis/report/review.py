"""How far a run can be trusted, from its training views alone."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import cv2
import numpy as np
from jaxtyping import Float
from scipy.sparse.csgraph import minimum_spanning_tree

from covis.geometry.arrays import Mask
from covis.geometry.capture import Capture, describe_capture
from covis.geometry.gaussians import Gaussians
from covis.geometry.view import View
from covis.runtime.errors import listed
from covis.splatting.coverage import Coverage, Support, SupportMap

Grade = Literal["good", "partial", "weak"]
_MAP_SIDE = 128
# Shares of the photos with a confirmed depth, and mean steps between neighbours in degrees. docs/benchmarks.md holds
# them against test views.
_GOOD_SHARE, _WEAK_SHARE, _NO_SHARE = 0.5, 0.25, 0.01
_GOOD_STEP, _WEAK_STEP = 20.0, 30.0
_LEAST_SPAN = 2.0  # Degrees at the subject. Photos that are all closer than this give little depth.
_RING_GAP = 150.0  # A wider gap round a subject is its far side, which the photos do not try to show.
_MANY_LEFT_OUT = 0.2


@dataclass(frozen=True)
class Link:
    """Two neighbouring views."""

    first: int
    second: int
    degrees: float
    """The turn between them, or the angle that their places make at the subject, whichever is more."""


@dataclass(frozen=True)
class Review:
    views: Sequence[View]
    capture: Capture
    maps: list[SupportMap]
    """At the size of the views."""
    left_out: int
    coverage: Coverage

    @staticmethod
    def of(gaussians: Gaussians, views: Sequence[View], confirmed: Sequence[Mask], left_out: int) -> "Review":
        """`confirmed` is where the stereo matched each view to another, and `left_out` counts the photos not used."""
        cameras, maps = [view.camera for view in views], []
        coverage = Coverage.of(gaussians, cameras, confirmed, _MAP_SIDE)
        for coarse, mask in zip(coverage.maps, confirmed, strict=True):
            rest = cv2.resize(coarse.clip(max=Support.OVERLAP), mask.shape[::-1], interpolation=cv2.INTER_NEAREST)
            maps.append(np.where(mask, np.uint8(Support.CONFIRMED), rest))
        return Review(views, describe_capture(cameras, gaussians.solid_sample()[0]), maps, left_out, coverage)

    @property
    def names(self) -> list[str]:
        return [view.frame.name for view in self.views]

    @cached_property
    def _shares(self) -> Float[np.ndarray, "views supports"]:
        samples = (levels[::2, ::2][v.frame.content[::2, ::2]] for v, levels in zip(self.views, self.maps, strict=True))
        return np.array([np.bincount(sample, minlength=len(Support)) / max(len(sample), 1) for sample in samples])

    @property
    def confirmed(self) -> Float[np.ndarray, " views"]:
        """The share of each view's content whose depth another confirms."""
        return self._shares[:, Support.CONFIRMED]

    @property
    def overlap(self) -> Float[np.ndarray, " views"]:
        """The share that is in another view, confirmed or not."""
        return self._shares[:, Support.OVERLAP] + self.confirmed

    @cached_property
    def links(self) -> list[Link]:
        """The shortest that join all the views, and any that closes a ring round the subject. The widest is first."""
        capture = self.capture
        pairs = set(zip(*minimum_spanning_tree(capture.gaps + 1e-6).nonzero(), strict=True))
        if capture.motion == "orbit":
            bearings = np.degrees(np.arctan2(*capture.level_axes[::2] @ capture.forwards.T))
            order = bearings.argsort()
            gaps = np.diff(bearings[order], append=bearings.min() + 360)
            if gaps.max() < _RING_GAP:
                pairs.add((order[gaps.argmax()], np.roll(order, -1)[gaps.argmax()]))
        links = {self._link(*sorted(map(int, pair))) for pair in pairs}
        return sorted(links, key=lambda link: (-link.degrees, link.first))

    def _link(self, first: int, second: int) -> Link:
        capture, both = self.capture, [first, second]
        turn = np.linalg.norm(np.subtract(*capture.forwards[both]))
        move = np.linalg.norm(np.subtract(*capture.positions[both])) / capture.distances[both].mean()
        return Link(first, second, float(np.degrees(2 * np.arcsin(min(max(turn, move) / 2, 1)))))

    @property
    def is_from_one_place(self) -> bool:
        span = np.linalg.norm(np.ptp(self.capture.positions, axis=0))
        return bool(np.degrees(span / self.capture.distance) < _LEAST_SPAN)

    @cached_property
    def verdict(self) -> tuple[Grade, str]:
        """The grade, and one sentence that says why."""
        share, step = float(self.confirmed.mean()), float(np.mean([link.degrees for link in self.links]))
        total = len(self.views) + self.left_out
        depth = f"depth is confirmed in {'only ' * (share < _GOOD_SHARE)}{100 * share:.0f} % of what the photos show"
        steps = f"neighbouring photos are about {step:.0f}° apart"
        used = f"{len(self.views)} of the {total} photos were used"
        faults = [depth] * (share < _GOOD_SHARE) + [steps] * (step > _GOOD_STEP)
        faults += [f"only {used}"] * (self.left_out > _MANY_LEFT_OUT * total)
        faults += ["the photos were taken from almost one place"] * self.is_from_one_place
        if lost := [name for name, own in zip(self.names, self.confirmed, strict=True) if own < _NO_SHARE]:
            faults.append(f"no other photo confirms {listed(lost, 2)}")
        if not faults:
            return "good", f"{depth}, and {steps}."
        why = ", ".join(faults[:-1]) + ", and " * (len(faults) > 1) + faults[-1]
        if share < _WEAK_SHARE or (share < _GOOD_SHARE and step > _WEAK_STEP):
            return "weak", f"{why}, so expect faults away from the photos."
        return "partial", f"{why}, so parts may be wrong or missing from new viewpoints."

    @property
    def line(self) -> str:
        return verdict_line(*self.verdict)


def verdict_line(grade: str, reason: str) -> str:
    return f"{grade.title()}: {reason}"

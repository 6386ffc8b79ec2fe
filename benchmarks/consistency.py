"""The figures of the `rigid` preset: python benchmarks/consistency.py DATA [--parts tampering speed ...]"""

import os

os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")

import time
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from statistics import fmean

import numpy as np
import tyro
from clips import cameras, cheats, clips, rates, subjects, worlds
from repair import repair
from scipy.stats import mannwhitneyu
from spoiling import SIZE, blur, darken, deform, paste, real_pairs, row, square

import covis
from covis.consistency.results import PairScore
from covis.data.loading import find_scenes

Pair = tuple[np.ndarray, np.ndarray]


def auc(positives: Iterable[float], negatives: Iterable[float]) -> float:
    high, low = np.fromiter(positives, float), np.fromiter(negatives, float)
    return mannwhitneyu(high, low).statistic / len(high) / len(low)


def score(pair: Pair) -> PairScore:
    return covis.score(pair, keep_maps=True).sequences[0].pairs[0]


def unmatched(pairs: list[PairScore]) -> str:
    return f"{sum(pair.status == 'unmatched' for pair in pairs)} of {len(pairs)}"


def tampering(data: Path) -> None:
    random, pairs = np.random.default_rng(0), list(real_pairs(data))
    scores, inside, outside = defaultdict(list), [], []
    for scene, first, second in pairs:
        foreign = [image for other, image, _ in pairs if other != scene]
        patched, patch = paste(second, foreign[random.integers(len(foreign))], random)
        cases = {
            "real": (first, second),
            "deformed": (first, deform(second, random)),
            "patched": (first, patched),
            "blurred": (blur(first), blur(second)),
            "darkened": (first, darken(second)),
        }
        for name, case in cases.items():
            scores[name].append(score(case))
        maps = scores["patched"][-1].maps
        error = maps[1].error if maps else np.zeros((SIZE, SIZE))
        inside.extend(error[patch][::7])
        outside.extend(error[~patch][::101])

    def values(name: str, matched_only: bool = False) -> list[float]:
        return [pair.counted_score for pair in scores[name] if pair.status != "unmatched" or not matched_only]

    row("real pairs unmatched", unmatched(scores["real"]))
    row("mean of real pairs", f"{fmean(values('real')):.4f}")
    for name in ("deformed", "patched"):
        both = (f"{auc(values(name, only), values('real', only)):.3f}" for only in (False, True))
        row(f"AUC, {name} (all pairs; matched only)", "; ".join(both), f"{unmatched(scores[name])} unmatched")
    row("pixel AUC of the patch (pixels not compared count as 0)", f"{auc(inside, outside):.3f}")
    for name in ("blurred", "darkened"):
        row(
            f"change of the mean, {name}",
            f"{fmean(values(name)) / fmean(values('real')) - 1:+.1%}",
            f"{unmatched(scores[name])} unmatched",
        )
    scenes = np.array([scene for scene, _, _ in pairs])
    for scene in dict.fromkeys(scenes):
        real, blurred = (np.mean(values(name), where=scenes == scene) for name in ("real", "blurred"))
        row(f"change of the mean, blurred, {scene}", f"{blurred / real - 1:+.0%}")


def failures(data: Path) -> None:
    random, frames = np.random.default_rng(0), [(scene, image) for scene, image, _ in real_pairs(data)]
    drawn = ([frames[index] for index in random.integers(len(frames), size=2)] for _ in range(400))
    unrelated = [(first, second) for (a, first), (b, second) in drawn if a != b][:200]
    white = list(random.integers(0, 256, (25, SIZE, SIZE, 3), np.uint8))
    noise = [*white, *(((blur(image) - 128.0) * 4 + 128).clip(0, 255).astype(np.uint8) for image in white)]
    noisy = [(noise[i], noise[i - 1]) for i in range(50)] + [(frames[2 * i][1], noise[i]) for i in range(50)]
    row("unrelated scenes unmatched", unmatched([score(pair) for pair in unrelated]))
    row("noise unmatched", unmatched([score(pair) for pair in noisy]))


def ranking(data: Path) -> None:
    row("256×256 crops", "score", "matched only", "unmatched", "motion")
    for folder in (
        data / "videos/re10k",
        *sorted(data.glob("generated/rooms/*")),
        *sorted(data.glob("generated/orbit/*")),
    ):
        sequences = [
            covis.score([square(frame) for frame in clip.read()], gap=1).sequences[0] for clip in find_scenes(folder)
        ]
        score, matched, motion = (
            fmean(getattr(s, key) for s in sequences) for key in ("score", "matched_score", "motion")
        )
        pairs = [pair for sequence in sequences for pair in sequence.pairs]
        row(folder.relative_to(data), f"{score:.4f}", f"{matched:.4f}", unmatched(pairs), f"{motion:.1f}")


def speed(data: Path) -> None:
    for folder in ("videos/re10k", "generated/rooms/photonvs", "generated/orbit/real"):
        clips = [[square(frame) for frame in clip.read()] for clip in find_scenes(data / folder)]
        covis.score(clips[0][:3])
        began = time.perf_counter()
        pairs = sum(len(covis.score(clip, gap=1).sequences[0].pairs) for clip in clips)
        row(f"seconds per pair, {folder}", f"{(time.perf_counter() - began) / pairs:.3f}")


PARTS = {
    part.__name__: part
    for part in (tampering, failures, ranking, speed, clips, rates, cheats, worlds, cameras, subjects, repair)
}


def main(data: tyro.conf.Positional[Path], parts: tuple[str, ...] = tuple(PARTS)) -> None:
    for name in parts:
        PARTS[name](data)


if __name__ == "__main__":
    tyro.cli(main)

"""The time of one training step and one render, on a fixed scene: python benchmarks/step.py DATA

The scene is 73,000 Gaussians of fern's starting cloud, at 504×378.
"""

import os

os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")

import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
import tyro

import covis
from covis.data.loading import load_scene
from covis.splatting.recipes.fast import fast
from covis.splatting.training import train
from covis.splatting.training_data import TrainingData
from covis.stereo.builtin import BuiltinStereo
from covis.stereo.interface import posed_depths


def main(data: tyro.conf.Positional[Path]) -> None:
    views = load_scene(data / "scenes" / "fern").views([1, 10, 19])
    training_data = TrainingData(views, posed_depths(BuiltinStereo(), views))
    recipe = fast(training_data, without=())
    cloud = recipe.init(training_data)
    cloud = cloud.map(lambda tensor: tensor[torch.linspace(0, len(cloud) - 1, 73_000).long()])
    ticks: list[float] = []
    with covis.report_progress(lambda task, done, total: ticks.append(time.perf_counter())):
        trained = train(
            training_data,
            replace(recipe, init=lambda _: cloud, steps=300, coarse_share=0, strategies=()),
        )
    times = 1000 * np.diff(ticks)
    print(f"step: {np.median(times[5:35]):.1f} ms at the start, {np.median(times[-50:]):.1f} ms after 300 steps")
    began = time.perf_counter()
    for _ in range(50):
        covis.render(trained, views[1].camera)
    print(f"render after 300 steps: {20 * (time.perf_counter() - began):.1f} ms")


if __name__ == "__main__":
    tyro.cli(main)

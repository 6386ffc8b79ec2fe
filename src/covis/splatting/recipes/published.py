"""3DGS, FSGS, CoR-GS and CoMapGS with their released settings, for forward-facing and for all-round captures."""

from collections.abc import Collection
from dataclasses import replace

from covis.splatting.init.clouds import sparse_cloud, stereo_cloud
from covis.splatting.init.comap import ComapInit
from covis.splatting.losses.coregularisation import CoRegularisation
from covis.splatting.losses.depth_correlation import DepthCorrelation
from covis.splatting.losses.proximity import Proximity
from covis.splatting.recipe import Recipe
from covis.splatting.strategies.copruning import CoPruning
from covis.splatting.strategies.densification import Densification
from covis.splatting.training_data import TrainingData


def gaussian_splatting(data: TrainingData) -> Recipe:
    return Recipe(
        init=lambda data: sparse_cloud(data).seed(data),
        steps=30_000,
        rates={
            "means": 1.6e-4 * data.extent,
            "log_scales": 5e-3,
            "quaternions": 1e-3,
            "opacity_logits": 0.05,
            "sh_dc": 2.5e-3,
            "sh_rest": 1.25e-4,
        },
        final_rate_shares={"means": 0.01},
        sh_interval=1 / 30,
        strategies=[
            Densification(2e-4, begins=1 / 60, ends=0.5, first_reset=0.1, reset_cap=0.01, delete_large_after=3000)
        ],
    )


def fsgs(data: TrainingData) -> Recipe:
    return replace(
        gaussian_splatting(data),
        init=lambda data: stereo_cloud(data).seed(data),
        steps=10_000,
        sh_interval=0.05,
        losses=[DepthCorrelation(0.03, pseudo_every=10) if data.all_round else DepthCorrelation(0.5, pseudo_every=1)],
        strategies=[
            Densification(
                5e-4, begins=0.05, ends=1, first_reset=0.2001, reset_cap=0.05, split_isolated=True, unpool_until=0.2
            )
        ],
    )


def corgs(data: TrainingData) -> Recipe:
    steps, ends, distance = (30_000, 0.5, 4.0) if data.all_round else (10_000, 1.0, 1.0)
    return replace(
        fsgs(data),
        steps=steps,
        models=2,
        sh_interval=500 / steps,
        random_background=True,
        losses=[CoRegularisation(begins=500 / steps)],
        strategies=[
            Densification(
                5e-4, begins=500 / steps, ends=ends, first_reset=501 / steps, reset_cap=0.05, split_isolated=True
            ),
            CoPruning(distance, begins=1000 / steps),
        ],
    )


def comapgs(data: TrainingData, host: Recipe, without: Collection[str]) -> Recipe:
    """The regions that one view sees are seeded only from a depth prior: the host's own growth beats a guess there."""
    informed = any(map(data.has_depth_prior, data.views))
    proximity = Proximity("inside-weight" not in without, "outside-weight" not in without)
    return replace(
        host,
        init=ComapInit("multi-view" not in without, informed and "single-view" not in without),
        losses=[*host.losses, *([] if "proximity" in without else [proximity])],
    )

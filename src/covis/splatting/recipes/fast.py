"""The default recipe: a dense covisibility-guided start, and regularisers in place of most densification."""

from collections.abc import Collection

import numpy as np

from covis.splatting.backdrop import with_backdrop
from covis.splatting.init.dense import DenseInit
from covis.splatting.losses.smoothness import DepthSmoothness
from covis.splatting.recipe import Recipe
from covis.splatting.strategies.detail import Detail
from covis.splatting.strategies.fading import Fading
from covis.splatting.strategies.size_limit import SizeLimit
from covis.splatting.training_data import TrainingData


def fast(data: TrainingData, without: Collection[str]) -> Recipe:
    views = min(len(data.views), 48)

    def by_views(few: float, many: float) -> float:
        """Many views hold the scene in place themselves, and need less restraint."""
        return float(np.interp(views, (9, 24), (few, many)))

    dropout = by_views(0.2, 0.1), by_views(max(0.36 - 0.02 * views, 0.2), 0.05)
    return Recipe(
        init=DenseInit(90_000 + 5_000 * views, "single-view" not in without, "edge-fill" not in without),
        steps=850 + 50 * views,
        rates={"means": by_views(0.6, 0.28) * data.pixel_size},
        final_rate_shares={"means": 0.1, "log_scales": 0.15, "sh_dc": 0.3},
        sh_degree=1,
        sh_interval=0.3,
        coarse_share=0.35,
        small_every=4,
        dropout=(0, 0) if "dropout" in without else dropout,
        random_background=True,
        losses=[] if "smoothness" in without else [DepthSmoothness(by_views(0.3, 0.1))],
        strategies=[
            SizeLimit(by_views(20, 60)),
            Fading(1.0 if "fading" in without else 1 - 0.03 / max(views, 3), faint=0.03),
            *([] if "detail" in without else [Detail(0.3, begins=0.38, rounds=4, most=110_000 + 6_000 * views)]),
        ],
        finish=None if "edge-fill" in without else with_backdrop,
    )

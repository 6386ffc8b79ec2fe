"""The default recipe: a dense covisibility-guided start, and regularisers in place of most densification."""

import math
from collections.abc import Collection

import numpy as np

from covis.geometry.gaussians import Gaussians
from covis.splatting.backdrop import with_backdrop
from covis.splatting.init.dense import DenseInit
from covis.splatting.losses.magnification import Magnification
from covis.splatting.losses.smoothness import DepthSmoothness
from covis.splatting.margins import with_margins
from covis.splatting.recipe import Recipe
from covis.splatting.strategies.averaging import Averaging
from covis.splatting.strategies.detail import Detail
from covis.splatting.strategies.fading import Fading
from covis.splatting.strategies.size_limit import SizeLimit
from covis.splatting.training_data import TrainingData

_USUAL_PIXELS = 800 * 600


def fast(data: TrainingData, without: Collection[str]) -> Recipe:
    views = min(len(data.views), 48)

    def by_views(few: float, many: float) -> float:
        """Many views hold the scene in place themselves, and need less restraint."""
        return float(np.interp(views, (9, 24), (few, many)))

    def growing(three: float, twenty_four: float, forty_eight: float) -> float:
        """With the number of views, since each brings more to learn."""
        return float(np.interp(views, (3, 24, 48), (three, twenty_four, forty_eight)))

    dropout, coarse = (by_views(0.35, 0.2), by_views(0.35, 0.15)), growing(0.68, 0.52, 0.52)
    rates = {"log_scales": 0.07, "quaternions": 0.02, "opacity_logits": 0.075, "sh_dc": 0.015, "sh_rest": 1.5e-3}
    # The number of Gaussians follows the photos' size, but more slowly than their pixels do.
    size = math.sqrt(np.mean([camera.width * camera.height for camera in data.cameras]) / _USUAL_PIXELS)
    most = round(growing(90_000, 210_000, 300_000) * max(size, 1))
    return Recipe(
        init=DenseInit(round(growing(45_000, 130_000, 190_000)), "single-view" not in without),
        steps=round(np.interp(views, (3, 12, 24, 48), (800, 1126, 1380, 1800))),
        rates={"means": by_views(0.78, 0.36) * data.pixel_size, **rates},
        final_rate_shares={"means": 0.1, "log_scales": 0.15, "sh_dc": 0.3},
        betas=(0.8, by_views(0.98, 0.995)),
        sh_degree=round(by_views(1, 2)),
        sh_interval=by_views(0.3, 0.25),
        sh_every=3,
        coarse_share=coarse,
        small_every=4,
        cutoff=0.016,
        ssim_share=0.4,
        dropout=(0, 0) if "dropout" in without else dropout,
        confirmed_dropout=0.35,
        random_background=True,
        exposure="exposure" not in without,
        losses=[
            *([] if "smoothness" in without else [DepthSmoothness(by_views(0.2, 0.1))]),
            *([] if "magnification" in without else [Magnification(6)]),
        ],
        strategies=[
            SizeLimit(by_views(40, 60), least=0.45, confirmed=0.5),
            Fading(1.0 if "fading" in without else 1 - 0.06 / max(views, 3), faint=0.03, confirmed=0.4),
            *(
                []
                if "detail" in without
                else [Detail(0.5, begins=coarse - by_views(0.1, 0.03), rounds=3, most=most, unconfirmed=0.15)]
            ),
            Averaging(0.85),
        ],
        finish=None if "edge-fill" in without else with_surroundings,
    )


def with_surroundings(data: TrainingData, trained: Gaussians) -> Gaussians:
    """With guesses wherever new views would otherwise see black."""
    return with_backdrop(data, with_margins(data, trained))

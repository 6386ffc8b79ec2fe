"""3DGS, FSGS, CoR-GS and CoMapGS with their released settings, for forward-facing and for all-round captures."""

from collections.abc import Collection
from dataclasses import replace

from covis.splatting.evidence import Evidence
from covis.splatting.growth.copruning import CoPruning
from covis.splatting.growth.densification import Densification
from covis.splatting.recipe import Recipe
from covis.splatting.start.clouds import sparse_cloud, stereo_cloud
from covis.splatting.start.comap import ComapStart
from covis.splatting.terms.coregularisation import CoRegularisation
from covis.splatting.terms.depth_correlation import DepthCorrelation
from covis.splatting.terms.proximity import Proximity


def gaussian_splatting(evidence: Evidence) -> Recipe:
    return Recipe(
        start=lambda evidence: sparse_cloud(evidence).seed(evidence),
        steps=30_000,
        rates={
            "means": 1.6e-4 * evidence.extent,
            "log_scales": 5e-3,
            "quaternions": 1e-3,
            "opacity_logits": 0.05,
            "sh_dc": 2.5e-3,
            "sh_rest": 1.25e-4,
        },
        final_rate_shares={"means": 0.01},
        sh_interval=1 / 30,
        growth=[Densification(2e-4, begins=1 / 60, ends=0.5, first_reset=0.1, reset_cap=0.01, delete_large_after=3000)],
    )


def fsgs(evidence: Evidence) -> Recipe:
    return replace(
        gaussian_splatting(evidence),
        start=lambda evidence: stereo_cloud(evidence).seed(evidence),
        steps=10_000,
        sh_interval=0.05,
        terms=[
            DepthCorrelation(0.03, pseudo_every=10) if evidence.all_round else DepthCorrelation(0.5, pseudo_every=1)
        ],
        growth=[
            Densification(
                5e-4, begins=0.05, ends=1, first_reset=0.2001, reset_cap=0.05, split_isolated=True, unpool_until=0.2
            )
        ],
    )


def corgs(evidence: Evidence) -> Recipe:
    steps, ends, distance = (30_000, 0.5, 4.0) if evidence.all_round else (10_000, 1.0, 1.0)
    return replace(
        fsgs(evidence),
        steps=steps,
        fields=2,
        sh_interval=500 / steps,
        random_background=True,
        terms=[CoRegularisation(begins=500 / steps)],
        growth=[
            Densification(
                5e-4, begins=500 / steps, ends=ends, first_reset=501 / steps, reset_cap=0.05, split_isolated=True
            ),
            CoPruning(distance, begins=1000 / steps),
        ],
    )


def comapgs(host: Recipe, without: Collection[str]) -> Recipe:
    proximity = Proximity("inside-weight" not in without, "outside-weight" not in without)
    return replace(
        host,
        start=ComapStart("multi-view" not in without, "single-view" not in without),
        terms=[*host.terms, *([] if "proximity" in without else [proximity])],
    )

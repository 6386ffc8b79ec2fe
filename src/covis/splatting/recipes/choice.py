"""A user's choice of recipe, checked before any work starts."""

from collections.abc import Collection
from dataclasses import dataclass

from covis.runtime.errors import CovisError
from covis.splatting.exposure import even_exposure
from covis.splatting.recipe import Recipe
from covis.splatting.recipes.fast import fast
from covis.splatting.recipes.published import comapgs, corgs, fsgs, gaussian_splatting
from covis.splatting.training_data import TrainingData

_PLAIN = {"3dgs": gaussian_splatting, "fsgs": fsgs, "corgs": corgs}
_PARTS = {
    "fast": ("edge-fill", "single-view", "dropout", "fading", "smoothness", "detail", "exposure"),
    "comapgs": ("cleaning", "multi-view", "single-view", "proximity", "inside-weight", "outside-weight"),
    **dict.fromkeys(_PLAIN, ()),
}


@dataclass(frozen=True)
class RecipeChoice:
    name: str
    host: str | None
    without: Collection[str]
    has_depth_model: bool

    def __post_init__(self) -> None:
        if self.name not in _PARTS:
            raise CovisError(f"unknown recipe {self.name!r}: choose from {', '.join(_PARTS)}")
        if self.host and (self.name != "comapgs" or self.host not in ("corgs", "fsgs")):
            raise CovisError("only the recipe comapgs takes a host, which is corgs or fsgs")
        if unknown := [part for part in self.without if part not in _PARTS[self.name]]:
            raise CovisError(
                f"{self.name} has no part {unknown[0]!r}: its parts are {', '.join(_PARTS[self.name]) or 'fixed'}"
            )
        if "fsgs" in (self.name, self.host) and not self.has_depth_model:
            raise CovisError("fsgs needs a depth model: name one with --depth-model, such as Intel/dpt-hybrid-midas")
        if self.name in ("3dgs", "corgs") and self.has_depth_model:
            raise CovisError(f"{self.name} uses no depth model")

    @property
    def resolved_host(self) -> str | None:
        return self.host or ("corgs" if self.name == "comapgs" else None)

    def prepare(self, data: TrainingData) -> TrainingData:
        return even_exposure(data) if self.name == "fast" and "exposure" not in self.without else data

    def __call__(self, data: TrainingData) -> Recipe:
        if self.name == "fast":
            return fast(data, self.without)
        if self.resolved_host:
            return comapgs(_PLAIN[self.resolved_host](data), self.without)
        return _PLAIN[self.name](data)

"""A user's choice of recipe, checked before any work starts."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace

from covis.runtime.errors import CovisError
from covis.splatting.losses import LOSSES
from covis.splatting.recipe import Recipe
from covis.splatting.recipes.fast import fast
from covis.splatting.recipes.published import comapgs, corgs, fsgs, gaussian_splatting
from covis.splatting.training_data import TrainingData

_PLAIN = {"3dgs": gaussian_splatting, "fsgs": fsgs, "corgs": corgs}
_PARTS = {
    "fast": ("edge-fill", "single-view", "dropout", "fading", "smoothness", "detail", "magnification", "exposure"),
    "comapgs": ("cleaning", "multi-view", "single-view", "proximity", "inside-weight", "outside-weight"),
    **dict.fromkeys(_PLAIN, ()),
}


@dataclass(frozen=True)
class RecipeChoice:
    recipe: str | Recipe | Callable[[TrainingData], Recipe]
    host: str | None
    without: Collection[str]
    losses: Collection[str]
    has_depth_model: bool

    def __post_init__(self) -> None:
        if isinstance(self.recipe, str) and self.recipe not in _PARTS:
            raise CovisError(f"unknown recipe {self.name!r}: choose from {', '.join(_PARTS)}")
        if unknown := [name for name in self.losses if name not in LOSSES]:
            raise CovisError(f"unknown loss {unknown[0]!r}: choose from {', '.join(LOSSES)}")
        if self.host and self.name != "comapgs":
            raise CovisError("only the recipe comapgs takes a host")
        parts = _PARTS.get(self.name, ())
        if unknown := [part for part in self.without if part not in parts]:
            raise CovisError(f"{self.name} has no part {unknown[0]!r}: its parts are {', '.join(parts) or 'fixed'}")
        if "fsgs" in (self.name, self.host) and not self.has_depth_model:
            raise CovisError("fsgs needs a depth model: name one with --depth-model, such as Intel/dpt-hybrid-midas")
        if self.name in ("3dgs", "corgs") and self.has_depth_model:
            raise CovisError(f"{self.name} uses no depth model")

    @property
    def name(self) -> str:
        return self.recipe if isinstance(self.recipe, str) else "custom"

    @property
    def resolved_host(self) -> str | None:
        return self.host or ("corgs" if self.name == "comapgs" else None)

    def __call__(self, data: TrainingData) -> Recipe:
        recipe = self._build(data)
        return replace(recipe, losses=[*recipe.losses, *(LOSSES[name] for name in self.losses)])

    def _build(self, data: TrainingData) -> Recipe:
        if not isinstance(self.recipe, str):
            return self.recipe if isinstance(self.recipe, Recipe) else self.recipe(data)
        if self.name == "fast":
            return fast(data, self.without)
        if self.resolved_host:
            return comapgs(data, _PLAIN[self.resolved_host](data), self.without)
        return _PLAIN[self.name](data)

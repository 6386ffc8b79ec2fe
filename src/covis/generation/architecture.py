"""The dimensions of a model."""

from dataclasses import dataclass

from covis.runtime.errors import CovisError
from covis.runtime.limits import MAX_GENERATE_SIDE, require_at_most

LATENT_CHANNELS = 4


@dataclass(frozen=True)
class Architecture:
    """The defaults are the released model's, which are Stable Diffusion 2.1's."""

    size: int = 256
    """The side of the images that it is trained on."""
    widths: tuple[int, ...] = (320, 640, 1280, 1280)
    heads: tuple[int, ...] = (5, 10, 20, 20)
    layers: int = 2
    groups: int = 32
    text_width: int = 1024
    cross_view_heads: int = 8
    autoencoder_widths: tuple[int, ...] = (128, 256, 512, 512)
    autoencoder_layers: int = 2
    autoencoder_groups: int = 32

    @property
    def stride(self) -> int:
        """Pixels along the side of a latent."""
        return 2 ** (len(self.autoencoder_widths) - 1)

    def check_size(self, size: int) -> None:
        unit = self.stride * 2 ** (len(self.widths) - 1)
        require_at_most(size, MAX_GENERATE_SIDE, "the size")
        if size < unit or size % unit:
            raise CovisError(f"the size must be a multiple of {unit} for this model, not {size}")


ARCHITECTURES = {
    "full": Architecture(),
    "small": Architecture(
        size=64,
        widths=(32, 64),
        heads=(2, 2),
        layers=1,
        groups=4,
        text_width=8,
        cross_view_heads=2,
        autoencoder_widths=(8, 16, 32, 32),
        autoencoder_layers=1,
        autoencoder_groups=2,
    ),
}

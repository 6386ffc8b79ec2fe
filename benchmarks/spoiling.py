"""Real neighbouring frames at 256×256, and seeded ways to change them."""

from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np

from covis.data.loading import find_scenes
from covis.formats.images import read_image
from covis.formats.listing import list_images
from covis.geometry.camera import pixel_centres
from covis.geometry.frame import Frame, to_bytes

SIZE = 256
PATCH = 48
_FOLDERS = {"fern": "images_8", "horns": "images_8", "room": "images_8", "fortress": "images_8", "bonsai": "images"}


def row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def square(frame: Frame) -> np.ndarray:
    return to_bytes(frame.scaled(SIZE / min(frame.width, frame.height)).centre_square().image)


def real_pairs(data: Path, *, tuning: bool = False) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    """Reported pairs start at even frames. The defaults were tuned on those that start at odd ones."""

    def starts(length: int, most: int) -> list[int]:
        candidates = range(int(tuning), length - 1, 2)
        return [candidates[i] for i in np.unique(np.linspace(0, len(candidates) - 1, most).round().astype(int))]

    for scene, folder in _FOLDERS.items():
        paths = list_images(data / "scenes" / scene / folder)
        for i in starts(len(paths), 24 if scene == "bonsai" else 16):
            yield scene, square(read_image(paths[i])), square(read_image(paths[i + 1]))
    for clip in find_scenes(data / "videos" / "re10k"):
        frames = list(clip.read())
        for i in starts(len(frames), 8):
            yield clip.name, square(frames[i]), square(frames[i + 1])


def deform(image: np.ndarray, random: np.random.Generator, pixels: float = 2) -> np.ndarray:
    """By a smooth random field: 5×5 knots with σ = `pixels`."""
    field = cv2.resize(random.normal(0, pixels, (5, 5, 2)), image.shape[1::-1], interpolation=cv2.INTER_CUBIC)
    grid = (pixel_centres(*image.shape[:2]) - 0.5 + field).astype(np.float32)
    return cv2.remap(image, grid, None, cv2.INTER_CUBIC, borderMode=cv2.BORDER_REFLECT)


def paste(
    image: np.ndarray, foreign: np.ndarray, random: np.random.Generator, side: int = PATCH
) -> tuple[np.ndarray, np.ndarray]:
    """The image with a patch of `foreign`, at least 32 px from the edges, and the patch's mask."""
    top, left = random.integers(32, np.subtract(image.shape[:2], side + 32))
    mask = np.zeros(image.shape[:2], bool)
    mask[top : top + side, left : left + side] = True
    return np.where(mask[..., None], foreign, image), mask


def blur(image: np.ndarray) -> np.ndarray:
    return cv2.GaussianBlur(image, (0, 0), 1.5)


def darken(image: np.ndarray) -> np.ndarray:
    return (image * 0.75).round().astype(np.uint8)

"""The one image reader, for stills and animations, and the image writer."""

import io
import math
import re
from collections.abc import Iterator
from dataclasses import replace
from numbers import Real
from pathlib import Path

import numpy as np
import pi_heif
from jaxtyping import UInt8
from PIL import ExifTags, Image, ImageOps, ImageSequence

from covis.geometry.frame import Frame, as_frame
from covis.runtime.errors import CovisError, reading
from covis.runtime.files import atomic_path
from covis.runtime.limits import MAX_IMAGE_PIXELS, require_at_most

pi_heif.register_heif_opener()

_FILM_DIAGONAL = math.hypot(36, 24)
IMAGE_SUFFIXES = frozenset(
    {
        ".avif",
        ".bmp",
        ".gif",
        ".heic",
        ".heif",
        ".jfif",
        ".jpeg",
        ".jpg",
        ".pgm",
        ".png",
        ".ppm",
        ".tif",
        ".tiff",
        ".webp",
    }
)


def natural_order(name: str) -> tuple[list[int | str], str]:
    """A sort key that puts 2 before 10."""
    parts = re.split(r"(\d+)", (name.rpartition(".")[0] or name).casefold())
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], name


def list_folder(folder: Path) -> list[Path]:
    """Everything but hidden files and archive leftovers, in natural order."""
    with reading(folder, "a folder"):
        shown = [path for path in folder.iterdir() if not path.name.startswith((".", "__MACOSX"))]
    return sorted(shown, key=lambda path: natural_order(path.name))


def list_images(folder: Path) -> list[Path]:
    return [path for path in list_folder(folder) if path.suffix.lower() in IMAGE_SUFFIXES and not path.is_dir()]


def read_image(path: Path, *, upright: bool = True, long_side: int | None = None) -> Frame:
    """`upright` applies the EXIF rotation. Camera files describe the pixels as stored, without it."""
    with reading(path, "an image"), Image.open(path) as image:
        require_at_most(image.width * image.height, MAX_IMAGE_PIXELS, f"pixels in {path}")
        focal = _stated_focal(image)
        # A JPEG decodes much faster at a fraction of its size. The fraction must be exact, or the picture would shift.
        if long_side and (fit := max(image.size) // (2 * long_side)) > 1:
            factor = math.gcd(8, 1 << fit.bit_length() - 1, *image.size)
            image.draft(None, (image.width // factor, image.height // factor))
        frame = replace(_decode(image, path, path.name, upright), focal=focal)
    return frame.within(long_side) if long_side else frame


def read_packed_image(data: bytes, name: str, archive: Path) -> Frame:
    """An image file's bytes, from within another file."""
    with reading(archive, "a file of images"), Image.open(io.BytesIO(data)) as image:
        return _decode(image, archive, name, upright=False)


def _stated_focal(image: Image.Image) -> float | None:
    """In long sides. A 35 mm equivalent keeps the angle across the diagonal."""
    tags, diagonal = image.getexif().get_ifd(ExifTags.IFD.Exif), math.hypot(*image.size) / max(image.size)
    names = "FocalLengthIn35mmFilm", "FocalLength", "FocalPlaneXResolution", "ExifImageWidth", "ExifImageHeight"
    values = (tags.get(ExifTags.Base[name]) for name in names)
    equivalent, millimetres, density, *sides = (float(x) if isinstance(x, Real) else 0.0 for x in values)
    unit = 10 if tags.get(ExifTags.Base.FocalPlaneResolutionUnit) == 3 else 25.4
    focal = equivalent / _FILM_DIAGONAL * diagonal or millimetres * density / unit / (max(sides) or math.inf)
    return focal if 0.2 < focal < 20 else None


def image_size(path: Path) -> tuple[int, int]:
    """Width and height as stored."""
    with reading(path, "an image"), Image.open(path) as image:
        return image.size


def is_animation(path: Path) -> bool:
    if path.suffix.lower() not in {".gif", ".png", ".webp"}:
        return False
    with reading(path, "an image"), Image.open(path) as image:
        return getattr(image, "is_animated", False)


def read_animation(path: Path) -> Iterator[Frame]:
    with reading(path, "an animation"), Image.open(path) as animation:
        for index, image in enumerate(ImageSequence.Iterator(animation)):
            yield _decode(image, path, str(index), upright=True)


def _decode(image: Image.Image, path: Path, name: str, upright: bool) -> Frame:
    require_at_most(image.width * image.height, MAX_IMAGE_PIXELS, f"pixels in {path}")
    if upright:
        image = ImageOps.exif_transpose(image)
    if image.mode.startswith("I"):
        return as_frame(name, (np.asarray(image) / 257).round().clip(0, 255).astype(np.uint8))
    if image.mode == "F":
        raise CovisError(f"{path} holds floating-point values, whose range is unknown: save it with 8 or 16 bits")
    return as_frame(name, np.asarray(image.convert("RGBA" if image.has_transparency_data else "RGB")))


def write_image(
    path: Path, pixels: UInt8[np.ndarray, "height width *channels"], palette: UInt8[np.ndarray, "256 3"] | None = None
) -> None:
    image = Image.fromarray(pixels)
    if palette is not None:
        image.putpalette(palette.tobytes())
    with atomic_path(path) as temporary:
        image.save(temporary, compress_level=3, quality=95)

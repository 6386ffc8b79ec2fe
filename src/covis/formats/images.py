"""The one image reader, for stills and animations, and the image writer."""

import io
import math
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from numbers import Real
from pathlib import Path

import numpy as np
import pi_heif
from jaxtyping import UInt8
from PIL import ExifTags, Image, ImageCms, ImageOps, ImageSequence

from covis.geometry.frame import Frame, as_frame
from covis.runtime.errors import CovisError, reading
from covis.runtime.limits import MAX_IMAGE_PIXELS, require_at_most

pi_heif.register_heif_opener()

_FILM_DIAGONAL = math.hypot(36, 24)
_TURNS = {3: 2, 4: 2, 5: 3, 6: 3, 7: 1, 8: 1}
"""By EXIF orientation, the anticlockwise quarter turns that bring the top to the top. Some also call for a mirror."""
_SRGB = ImageCms.createProfile("sRGB")


@dataclass(frozen=True)
class ImageHeader:
    size: tuple[int, int]
    """Width and height as stored."""
    turns: int


def image_header(path: Path) -> ImageHeader:
    with _opened(path, "an image") as image:
        # Pillow turns a TIFF itself. Asked for a PNG's tags, it decodes the whole file in search of late ones.
        untagged = image.format == "TIFF" or (image.format == "PNG" and "exif" not in image.info)
        return ImageHeader(
            image.size, 0 if untagged else _TURNS.get(image.getexif().get(ExifTags.Base.Orientation, 1), 0)
        )


@contextmanager
def _opened(path: Path, kind: str) -> Iterator[Image.Image]:
    with reading(path, kind):
        try:
            image = Image.open(path)
        except Image.DecompressionBombError as error:
            raise CovisError(f"{path} is over the limit of {MAX_IMAGE_PIXELS:,} pixels: reduce it") from error
        with image:
            require_at_most(image.width * image.height, MAX_IMAGE_PIXELS, f"pixels in {path}")
            yield image


def read_image(path: Path, *, upright: bool = True, long_side: int | None = None, profile: bool = True) -> Frame:
    """`upright` applies the EXIF orientation, and `profile` converts from any embedded colour profile to sRGB."""
    with _opened(path, "an image") as image:
        focal = _stated_focal(image)
        # A JPEG decodes much faster at a fraction of its size. The fraction must be exact, or the picture would shift.
        if long_side and (fit := max(image.size) // (2 * long_side)) > 1:
            factor = math.gcd(8, 1 << fit.bit_length() - 1, *image.size)
            image.draft(None, (image.width // factor, image.height // factor))
        frame = replace(_decode(image, path, path.name, upright, profile), focal=focal)
    return frame.within(long_side) if long_side else frame


def read_depth_image(path: Path) -> np.ndarray:
    """The stored numbers of a 16-bit grey image."""
    with _opened(path, "a depth map") as image:
        if not image.mode.startswith("I"):
            raise ValueError("it is not 16-bit grey. A picture of depth, with 8 bits or in colour, is too coarse")
        return np.array(image, np.float32)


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


def is_animation(path: Path) -> bool:
    if path.suffix.lower() not in {".gif", ".png", ".webp"}:
        return False
    with _opened(path, "an image") as image:
        return getattr(image, "is_animated", False)


def read_animation(path: Path) -> Iterator[Frame]:
    with _opened(path, "an animation") as animation:
        for index, image in enumerate(ImageSequence.Iterator(animation)):
            yield _decode(image, path, str(index), upright=True)


def animation_times(path: Path) -> list[float]:
    """When each frame is shown, in seconds from the first."""
    with _opened(path, "an animation") as animation:
        durations = [
            image.copy().info.get("duration", 0) for image in ImageSequence.Iterator(animation)
        ]  # WebP's need a load.
        return (np.cumsum([0, *durations[:-1]]) / 1000).tolist()


def _decode(image: Image.Image, path: Path, name: str, upright: bool, profile: bool = True) -> Frame:
    require_at_most(image.width * image.height, MAX_IMAGE_PIXELS, f"pixels in {path}")
    if upright:
        image = ImageOps.exif_transpose(image)
    if image.mode.startswith("I"):
        return as_frame(name, (np.asarray(image) / 257).round().clip(0, 255).astype(np.uint8))
    if image.mode == "F":
        raise CovisError(f"{path} holds floating-point values, whose range is unknown: save it with 8 or 16 bits")
    plain = image.convert("RGBA" if image.has_transparency_data else "RGB")
    space = image.mode if image.mode in ("L", "CMYK") else "RGB"
    if profile and (icc := image.info.get("icc_profile")) and (transform := _to_srgb(icc, space)):
        plain, alpha = transform.apply(image.convert(space)), plain.split()[3:]
        for plane in alpha:
            plain.putalpha(plane)
    return as_frame(name, np.asarray(plain))


@lru_cache(maxsize=8)
def _to_srgb(icc: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """None for sRGB itself; and for a profile that is broken or is for other channels, which browsers ignore too."""
    with suppress(OSError, ImageCms.PyCMSError):
        profile = ImageCms.ImageCmsProfile(io.BytesIO(icc))
        if not (profile.profile.profile_description or "").startswith("sRGB"):
            return ImageCms.buildTransform(profile, _SRGB, mode, "RGB", flags=ImageCms.Flags.NOCACHE)  # For threads.
    return None


def count_frames(path: Path) -> int:
    with _opened(path, "an animation") as animation:
        return getattr(animation, "n_frames", 1)


def write_image(
    path: Path, pixels: UInt8[np.ndarray, "height width *channels"], palette: UInt8[np.ndarray, "256 3"] | None = None
) -> None:
    image = Image.fromarray(pixels)
    if palette is not None:
        image.putpalette(palette.tobytes())
    path.parent.mkdir(parents=True, exist_ok=True)
    image.save(path, compress_level=3, quality=95)


def jpeg_bytes(pixels: UInt8[np.ndarray, "height width 3"], quality: int) -> bytes:
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, "JPEG", quality=quality)
    return buffer.getvalue()

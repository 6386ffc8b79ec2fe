"""What a folder holds, going by the names alone."""

import re
from pathlib import Path

from covis.runtime.errors import CovisError, reading


def _suffixes(names: str) -> frozenset[str]:
    return frozenset(f".{name}" for name in names.split())


IMAGE_SUFFIXES = _suffixes("avif bmp gif heic heif jfif jpeg jpg pgm png ppm tif tiff webp")
VIDEO_SUFFIXES = _suffixes("avi m4v mkv mov mp4 mpeg mpg mts ogv webm wmv")
_UNDEVELOPED = _suffixes("arw cr2 cr3 dng exr hdr jxl nef orf pfm raf rw2")
_MASK_NAME = re.compile(r"(.+)[._]mask\.\w+", re.IGNORECASE)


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
    """Masks that lie beside their images are among them: see `split_masks`."""
    return [path for path in list_folder(folder) if path.suffix.lower() in IMAGE_SUFFIXES and not path.is_dir()]


def split_masks(images: list[Path]) -> tuple[list[Path], dict[Path, Path]]:
    """The photos, and by photo any `x.jpg.mask.png`, `x.mask.png` or `x_mask.png` beside it."""
    named = {path: match[1] for path in images if (match := _MASK_NAME.fullmatch(path.name))}
    owners = {(path.parent, name): path for path in images if named for name in (path.stem, path.name)}
    masks = {owner: path for path, name in named.items() if (owner := owners.get((path.parent, name)))}
    taken = set(masks.values())
    return [path for path in images if path not in taken], masks


def nothing_to_read(path: Path, otherwise: str) -> CovisError:
    """For a file or folder with no images: it names any that are there in a format that covis does not read."""
    for file in [path, *sorted(path.glob("*")), *sorted(path.glob("*/*"))]:
        if file.suffix.lower() in _UNDEVELOPED:
            kind = file.suffix[1:].upper()
            return CovisError(f"cannot read {file}: covis does not read {kind} images. Convert them to JPEG or PNG")
    return CovisError(f"{path} {otherwise}")

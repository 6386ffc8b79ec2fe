"""Any camera file, or the one that a folder holds."""

from pathlib import Path

from covis.formats.cameras.colmap import colmap_files, is_colmap_model, read_colmap
from covis.formats.cameras.entry import CameraEntry
from covis.formats.cameras.llff import read_llff
from covis.formats.cameras.re10k import is_re10k, read_re10k
from covis.formats.cameras.transforms import read_transforms
from covis.formats.listing import list_folder
from covis.formats.predictions import read_predicted_cameras
from covis.runtime.errors import CovisError

_READERS = {".npy": read_llff, ".json": read_transforms, ".txt": read_re10k, ".npz": read_predicted_cameras}


def find_cameras(scene: Path) -> Path | None:
    """The camera file or COLMAP model in a folder, or beside a video."""
    if not scene.is_dir():
        return next(filter(is_re10k, [scene.with_suffix(".txt")]), None)
    for folder in (scene / "sparse" / "0", scene / "sparse", scene):
        if is_colmap_model(folder) and not is_re10k(folder / "cameras.txt"):
            return folder
    for name in ("poses_bounds.npy", "transforms.json", "transforms_train.json"):
        if (scene / name).is_file():
            return scene / name
    texts = list(filter(is_re10k, list_folder(scene)))
    if len(texts) > 1:
        raise CovisError(f"{scene} holds several camera files, such as {texts[0].name} and {texts[1].name}: name one")
    return texts[0] if texts else None


def locate_cameras(path: Path) -> Path:
    """The camera file or COLMAP model that a user means by `path`, which may be a scene folder."""
    if not path.exists():
        raise CovisError(f"{path} does not exist")
    found = find_cameras(path) if path.is_dir() else path
    if found and found.stem in ("cameras", "images") and is_colmap_model(found.parent) and not is_re10k(found):
        return found.parent if found.suffix in (".bin", ".txt") else found
    if not found or not (found.is_dir() or found.suffix.lower() in _READERS):
        raise CovisError(
            f"{path} has no cameras: they come from a COLMAP model (sparse/0), a transforms.json, a poses_bounds.npy "
            "or a RealEstate10K .txt"
        )
    return found


def read_cameras(path: Path) -> list[CameraEntry]:
    """From a camera file, a COLMAP model, or a scene folder that holds either."""
    found = locate_cameras(path)
    return read_colmap(found) if found.is_dir() else _READERS[found.suffix.lower()](found)


def camera_files(path: Path) -> list[Path]:
    """What `read_cameras` reads."""
    found = locate_cameras(path)
    return colmap_files(found) if found.is_dir() else [found]

"""The scenes that a training run's inputs stand for."""

import logging
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

from covis.data.loading import load_scene
from covis.data.scene import Scene
from covis.formats.chunks import is_chunk_folder, read_chunk_index, read_scene
from covis.formats.listing import list_folder
from covis.generation.batches import TrainingScene
from covis.runtime.errors import CovisError
from covis.runtime.progress import track

Gap = tuple[int, int]
_VIDEO_GAP, _PHOTO_GAP = (50, 180), (2, 180)
_LONG_SIDE = 2048
_NOTES = 8  # The scenes of a large data set would all say the same.


def find_training_scenes(folders: Sequence[Path], gap: Gap | None) -> list[Callable[[], TrainingScene]]:
    """Each folder holds RealEstate10K chunks, or is a posed scene, or holds posed scenes. Images are read later."""
    return [scene for folder in folders for scene in _search(folder, gap)]


def _search(folder: Path, gap: Gap | None) -> Iterator[Callable[[], TrainingScene]]:
    for chunks in (folder, folder / "train"):
        if is_chunk_folder(chunks):
            yield from (partial(_video, file, key, gap or _VIDEO_GAP) for key, file in read_chunk_index(chunks).items())
            return
    try:
        scenes = [_posed(folder)]
    except CovisError:
        inner = [path for path in list_folder(folder) if path.is_dir()] if folder.is_dir() else []
        if not inner or any(path.name.startswith(("images", "sparse")) for path in inner):
            raise
        scenes = [_posed(path) for path in track(inner, "Reading cameras")]
    for note in [note for scene in scenes for note in scene.notes][:_NOTES]:
        logging.getLogger("covis").warning(note)
    yield from (partial(_photos, scene, gap or _PHOTO_GAP) for scene in scenes)


def _posed(folder: Path) -> Scene:
    return load_scene(folder, cameras=folder).posed()


def _video(file: Path, key: str, gap: Gap) -> TrainingScene:
    scene = read_scene(file, key)
    return TrainingScene(len(scene), scene.camera, scene.view, gap)


def _photos(scene: Scene, gap: Gap) -> TrainingScene:
    return TrainingScene(len(scene), lambda i: scene.frames[i].camera, lambda i: scene.views([i], _LONG_SIDE)[0], gap)

"""pycolmap's default pipeline on a folder of images: prints the largest model's rotations by name, as JSON.

It is a program of its own, because pycolmap and torch must not share a process.
"""

import json
import sys
import zlib  # noqa: F401  If pycolmap loads first, its zlib takes this one's place.
from pathlib import Path
from tempfile import TemporaryDirectory

import pycolmap

pycolmap.logging.minloglevel = 3
pycolmap.set_random_seed(0)
with TemporaryDirectory() as temporary:
    database = Path(temporary) / "matches.db"
    pycolmap.extract_features(database, sys.argv[1])
    pycolmap.match_exhaustive(database)
    models = pycolmap.incremental_mapping(database, sys.argv[1], temporary).values()
best = max(models, key=lambda model: model.num_reg_images(), default=None)
images = [image for image in best.images.values() if image.has_pose] if best else []
print(json.dumps({image.name: image.cam_from_world().rotation.matrix().tolist() for image in images}))

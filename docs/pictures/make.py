"""Remake the README's pictures from the output of `covis demo`: python docs/pictures/make.py covis-demo"""

import sys
from pathlib import Path

import numpy as np
from PIL import Image

from covis.report.pictures import side_by_side
from covis.workflows.samples import motorcycle_photos

WIDTH, QUALITY = 960, 80


def save(name: str, picture: Image.Image) -> None:
    picture.thumbnail((WIDTH, WIDTH), Image.Resampling.LANCZOS)
    picture.convert("RGB").save(Path(__file__).with_name(name), quality=QUALITY, optimize=True)


demo = Path(sys.argv[1])
errors, new_view = Image.open(demo / "error-map.png"), Image.open(demo / "new-view.png").convert("RGB")
photos = (np.array(Image.fromarray(photo).resize(new_view.size)) for photo in motorcycle_photos()[:2])
save("score.jpg", errors.crop((0, errors.height // 2, *errors.size)))
save("splat.jpg", Image.fromarray(side_by_side([*photos, np.array(new_view)])))

"""Makes 0.2.0.zip from the synthetic scene. It is for commit da2e3fe, with that commit's src and tests on the path:

python make.py ZIP
"""

import contextlib
import os
import shutil
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

from synthetic import camera_at, photograph, save_frames, save_scene

import covis
from covis.generation.architecture import ARCHITECTURES
from covis.generation.model import MvLdm

SPLAT = {"size": 96, "steps": 130, "without": ["edge-fill"]}
TRAINING = {"start": "start.safetensors", "steps": 3, "batch": 1, "accumulate": 1, "save_every": 1}


@contextlib.contextmanager
def stopped(name, step):
    def listen(task, done, total):
        if task == name and done == step:
            raise KeyboardInterrupt

    with contextlib.suppress(KeyboardInterrupt), covis.report_progress(listen):
        yield


def main(archive):
    folder = tempfile.mkdtemp()
    os.chdir(folder)
    save_scene(Path("scene"), count=5, size=(96, 72))
    cameras = [camera_at(x=x, y=x * x / 3, yaw=12 * x, size=(256, 192)) for x in (-0.5, 0, 0.5)]
    save_frames(Path("photos"), [photograph(camera)[0] for camera in cameras], ["1.jpg", "2.jpg", "3.jpg"])

    covis.splat("scene", "run", views=3, **SPLAT)
    for ending in (".compressed.ply", ".spz", ".splat"):
        covis.export("run", f"exports/a{ending}")
    covis.render_path("run", "frames", frames=3, size=32, depth=True)
    with stopped("Training", 101):
        covis.splat("scene", "unfinished", **SPLAT)
    with stopped("Training", 101):
        covis.splat("photos", "unfinished-recovered", **SPLAT)
    covis.score("scene", size=64, out="scores")
    for method in ("a", "b"):
        shutil.copytree("photos", f"methods/{method}/clip")
    covis.compare("methods", size=64, out="comparison")

    tiny = replace(ARCHITECTURES["small"], widths=(8, 8), heads=(1, 1), groups=2, size=8, text_width=8)
    tiny = replace(tiny, autoencoder_widths=(4, 4), autoencoder_groups=2)
    MvLdm.from_scratch(tiny).save(Path("start.safetensors"))
    with stopped("Training the denoiser", 2):
        covis.train_generator("scene", "generator", **TRAINING)
    covis.generate("photos/1.jpg", "generated", weights="generator", frames=4, steps=2)
    shutil.make_archive(str(archive.with_suffix("")), "zip", folder)


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute())

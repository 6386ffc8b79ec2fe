"""The built-in stereo beside OpenCV's SGBM on Middlebury pairs: python benchmarks/middlebury.py DATA

Each figure is the share of visible pixels put within 1 px of the truth. A pixel with no answer counts as wrong.
"""

import re
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import tyro

from covis.formats.images import read_image
from covis.geometry.camera import Camera, pixel_centres
from covis.geometry.frame import Frame, to_bytes
from covis.geometry.sampling import distance
from covis.stereo.builtin import BuiltinStereo


def read_pfm(path: Path) -> np.ndarray:
    _, size, scale, values = path.read_bytes().split(b"\n", 3)
    width, height = map(int, size.split())
    return np.frombuffer(values, "<f4" if float(scale) < 0 else ">f4").reshape(height, width)[::-1]


def calibrated_pair(folder: Path) -> tuple[list[Frame], tuple[Camera, Camera], int]:
    """The photos, their cameras, and the range of disparities."""
    text = (folder / "calib.txt").read_text()
    calibration = {
        key: [float(x) for x in re.findall(r"[-\d.]+", value)] for key, value in re.findall(r"(\w+)=(.*)", text)
    }
    frames = [read_image(folder / name) for name in ("im0.png", "im1.png")]
    focal, _, cx, _, _, cy, *_ = calibration["cam0"]
    left = Camera(frames[0].width, frames[0].height, focal, focal, cx, cy)
    right = replace(left, cx=calibration["cam1"][2]).placed(np.eye(3), np.array([calibration["baseline"][0], 0, 0]))
    return frames, (left, right), int(calibration["ndisp"][0])


def sgbm(left: np.ndarray, right: np.ndarray, disparities: int) -> np.ndarray:
    """Eight paths, the penalties that OpenCV recommends, and padding so that the left margin gets an answer too."""
    count = -(-disparities // 16) * 16
    matcher = cv2.StereoSGBM_create(0, count, 5, 8 * 3 * 25, 32 * 3 * 25, -1, 63, mode=cv2.STEREO_SGBM_MODE_HH)
    return (
        matcher.compute(*(np.pad(image, ((0, 0), (count, 0), (0, 0)), "edge") for image in (left, right)))[:, count:]
        / 16
    )


def main(data: tyro.conf.Positional[Path]) -> None:
    stereo = BuiltinStereo()
    print("| Pair | No cameras | Known cameras | SGBM (rectified, given the range) |")
    for folder in sorted((data / "stereo").iterdir()):
        frames, (left, right), disparities = calibrated_pair(folder)
        truth, visible = read_pfm(folder / "disp0GT.pfm"), read_image(folder / "mask0nocc.png").pixels[0].numpy() == 255
        target = pixel_centres(*truth.shape) - np.dstack([truth, np.zeros_like(truth)])
        first, second = map(stereo.encode, frames)
        errors = [
            distance(stereo.match(first, second, cameras).warps[0].positions, target)
            for cameras in (None, (left, right))
        ]
        errors.append(np.abs(sgbm(*(to_bytes(frame.image) for frame in frames), disparities) - truth))
        print("|", folder.name, "|", " | ".join(f"{(error[visible] <= 1).mean():.1%}" for error in errors), "|")


if __name__ == "__main__":
    tyro.cli(main)

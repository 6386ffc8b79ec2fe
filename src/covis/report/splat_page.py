"""A splat as one HTML file that needs no server. `templates/splat_page.js` draws it."""

import base64
import gzip
from pathlib import Path

import numpy as np
from einops import rearrange
from jaxtyping import Float
from scipy.special import expit

from covis.formats.splats.packing import nearest_bytes
from covis.geometry.gaussians import SH_DC, Gaussians
from covis.report.pages import write_page
from covis.report.stage import Stage

_LOG_SCALE_REACH = 7
_LARGEST_COLOUR = 3


def write_splat_page(path: Path, stage: Stage, title: str) -> None:
    """The data are the centres in float32, then layers of four bytes a Gaussian, each channel with its own range."""
    layers = _layers(stage.gaussians)
    low, span = layers.min(-1, keepdims=True), np.ptp(layers, axis=-1, keepdims=True)
    levels = [nearest_bytes(255 * (a - b) / c).T for a, b, c in zip(layers, low, span.clip(1e-30), strict=True)]
    data = b"".join(array.tobytes() for array in (stage.gaussians.means.numpy().astype("<f4"), *levels))
    cameras = [
        {
            "size": [camera.width, camera.height],
            "focal": [float(camera.fx), float(camera.fy)],
            "centre": [float(camera.cx), float(camera.cy)],
            "axes": camera.rotation.tolist(),
            "position": camera.position.tolist(),
            "distance": distance,
        }
        for camera, distance in zip(stage.capture.cameras, stage.capture.distances.tolist(), strict=True)
    ]
    scene = {
        "count": len(stage.gaussians),
        "low": low.ravel().tolist(),
        "span": span.ravel().tolist(),
        "down": stage.capture.down.tolist(),
        "cameras": cameras,
    }
    packed = base64.b64encode(gzip.compress(data, compresslevel=4, mtime=0)).decode()
    write_page(path, "splat_page.html", title=title, scene=scene, data=packed)


def _layers(gaussians: Gaussians) -> Float[np.ndarray, "layers 4 n"]:
    """Log scales with opacity, the rotation, the base colour, and then each band of SH."""
    _, log_scales, quaternions, logits, sh_dc, sh_rest = gaussians.arrays()
    typical = np.median(log_scales.max(1))
    layers = np.zeros((3 + sh_rest.shape[1], 4, len(gaussians)), np.float32)
    layers[0] = [*log_scales.clip(typical - _LOG_SCALE_REACH, typical + 2 * _LOG_SCALE_REACH).T, expit(logits)]
    layers[1], layers[2, :3] = quaternions.T, 0.5 + SH_DC * sh_dc.T
    layers[3:, :3] = rearrange(sh_rest, "n band colour -> band colour n")
    layers[2:].clip(-_LARGEST_COLOUR, _LARGEST_COLOUR, out=layers[2:])
    return layers

"""A ray-cast scene with exact cameras and depth: a card in front of a slanted wall, papered with sample photos."""

from functools import cache

import cv2
import numpy as np
import skimage.data
from PIL import Image
from scipy.spatial.transform import Rotation

from covis.formats.cameras.colmap import write_colmap
from covis.geometry.camera import Camera, inside, pixel_centres
from covis.geometry.epipolar import PlaneParallax
from covis.geometry.sampling import sample


def camera_at(x=0.0, y=0.0, z=0.0, yaw=0.0, roll=0.0, zoom=1.0, size=(256, 192)):
    width, height = size
    rotation = Rotation.from_euler("yz", [yaw, roll], degrees=True).as_matrix()
    return Camera(width, height, zoom * width, zoom * width, 0.48 * width, 0.51 * height).placed(
        rotation, np.array([x, y, z])
    )


def circling(degrees, **lens):
    """A camera on a circle round the card. From 30° up, the card and the wall are seen at a steep slant."""
    angle = np.radians(degrees)
    return camera_at(x=3.6 * np.sin(angle), z=3.6 * (1 - np.cos(angle)), yaw=degrees, **lens)


@cache
def _papers():
    return [
        cv2.GaussianBlur(photo, (0, 0), 0.6)
        for photo in (skimage.data.immunohistochemistry(), skimage.data.astronaut())
    ]


def photograph(camera, card=True, wall=True):
    """The image and its depth. Without the wall, the card stands on white."""
    fine = camera.resized(2 * camera.width, 2 * camera.height)
    pixels = pixel_centres(fine.height, fine.width)
    rays = fine.unproject(pixels, np.ones(pixels.shape[:2])) - fine.position
    image, depth = np.full((*pixels.shape[:2], 3), 255, np.uint8), np.zeros(pixels.shape[:2])
    surfaces = (wall, [0.2, 0, 1], 5, 90, np.inf), (card, [-0.1, 0.1, 1], 3.2, 330, 0.6)
    for paper, (present, normal, offset, density, half) in zip(_papers(), surfaces, strict=True):
        z = (offset - fine.position @ normal) / (rays @ normal)
        places = (fine.position + z[..., None] * rays)[..., :2]
        hit = present & (np.abs(places).max(-1) < half)
        texture = cv2.remap(
            paper, (places * density + 256).astype(np.float32), None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REFLECT
        )
        image[hit], depth[hit] = texture[hit], z[hit]
    return cv2.resize(image, (camera.width, camera.height), interpolation=cv2.INTER_AREA), depth[::2, ::2].astype(
        np.float32
    )


def truth_between(cameras, depths):
    """Where the first view's pixels lie in the second, and which of them it sees."""
    there, z = cameras[1].project(cameras[0].unproject(pixel_centres(*depths[0].shape), depths[0]))
    return there, inside(there, *depths[1].shape) & (np.abs(sample(depths[1], there, nearest=True) / z - 1) < 0.03)


def sparse_matches(cameras, depths, count=40, wrong=0):
    """A few true matches, as a stronger matcher would give them. The first `wrong` slide along their epipolar lines."""
    random = np.random.default_rng(0)
    chosen = random.choice(np.flatnonzero(truth_between(cameras, depths)[1]), count, replace=False)
    pixels, rho = pixel_centres(*depths[0].shape).reshape(-1, 2)[chosen].astype(float), 1 / depths[0].ravel()[chosen]
    rho[:wrong] *= random.uniform(0.7, 1.3, wrong)
    return {(0, 1): np.stack([pixels, PlaneParallax.between(*cameras).warp(pixels, rho)], axis=1)}


def walk(count, step=0.12):
    return [photograph(camera_at(x=step * index))[0] for index in range(count)]


def save_frames(folder, images, names=None):
    folder.mkdir(parents=True, exist_ok=True)
    for index, image in enumerate(images):
        Image.fromarray(image).save(folder / (names[index] if names else f"{index}.png"))
    return folder


def save_scene(folder, count=10, size=(160, 120), scale=1.0):
    angles = np.linspace(0, 2 * np.pi, count, endpoint=False)
    cameras = {
        f"view{i:02d}.png": camera_at(0.4 * np.cos(a), 0.25 * np.sin(a), size=size) for i, a in enumerate(angles)
    }
    save_frames(folder / "images", [photograph(camera)[0] for camera in cameras.values()], list(cameras))
    write_colmap(
        folder / "sparse" / "0", {name: c.placed(c.rotation, scale * c.position) for name, c in cameras.items()}
    )
    return folder


def save_video(path, images, rotation=0):
    import av

    with av.open(str(path), "w") as container:
        stream = container.add_stream("mpeg4", rate=10, options={"qmax": "2"})
        stream.codec_context.height, stream.codec_context.width = images[0].shape[:2]
        stream.set_display_rotation(rotation)
        for frame in [*(av.VideoFrame.from_ndarray(image, format="rgb24") for image in images), None]:
            container.mux(stream.encode(frame))

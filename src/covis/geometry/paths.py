"""Cameras between other cameras."""

from scipy.spatial.transform import Rotation

from covis.geometry.camera import Camera


def interpolate(first: Camera, second: Camera, share: float) -> Camera:
    """The first camera's lens, `share` of the way to the second's pose. Values outside [0, 1] go beyond them."""
    turn = Rotation.from_matrix(second.rotation @ first.rotation.T) ** share
    return first.placed(turn.as_matrix() @ first.rotation, first.position + share * (second.position - first.position))

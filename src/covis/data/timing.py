"""When each frame of a scene is shown."""

from covis.data.scene import Scene
from covis.formats.images import animation_times
from covis.formats.listing import VIDEO_SUFFIXES
from covis.formats.video import video_times


def frame_times(scene: Scene) -> list[float] | None:
    """In seconds from the start. None unless the scene is a video or an animation that states them."""
    if not scene.is_video or not scene.path:
        return None
    times = (video_times if scene.path.suffix.lower() in VIDEO_SUFFIXES else animation_times)(scene.path)
    positions = [frame.source for frame in scene.frames if isinstance(frame.source, int)]
    return [times[position] for position in positions] if max(positions) < len(times) and any(times) else None

"""Fetching pretrained weights."""

from pathlib import Path

from huggingface_hub import hf_hub_download, try_to_load_from_cache

from covis.runtime.errors import CovisError, first_line
from covis.runtime.progress import track


def hub_file(repository: str, name: str, revision: str) -> Path:
    """A file at a fixed revision. Once it is in the hub's cache, the network is not asked again."""
    if isinstance(cached := try_to_load_from_cache(repository, name, revision=revision), str):
        return Path(cached)
    try:
        (path,) = (hf_hub_download(repository, file, revision=revision) for file in track([name], f"Downloading {repository}"))
    except Exception as error:  # The hub client raises its own errors, its HTTP library's and the system's.
        raise CovisError(
            f"cannot download {name} of {repository} from the Hugging Face hub ({first_line(error).split('. ')[0]}): "
            "check the connection, or set HF_HOME to a cache that holds it"
        ) from error
    return Path(path)

"""The `covis` command. Imports wait until a command is chosen, so that help is instant."""

import argparse
import gc
import os
import sys
from collections.abc import Sequence
from importlib import import_module

import covis
from covis.runtime.errors import CovisError

COMMANDS = {
    "demo": "try scoring and splatting on two sample photos",
    "score": "say how well images or video frames agree as one rigid scene",
    "compare": "rank generators by that score",
    "splat": "turn a few photos, or a video, into a Gaussian splat",
    "view": "look at a splat in the browser",
    "render": "draw a splat as a video or as images",
    "export": "write a splat in another format, or as a web page",
    "generate": "make new views from one image",
    "train-generator": "train the model that makes them",
    "verify": "check the published MEt3R weights",
}


def main(arguments: Sequence[str] | None = None) -> int:
    # Spinning OpenMP threads make torch many times slower beside any other busy thread or process.
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")  # Large tensors then take far fewer page faults.
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")
    os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    words = sys.argv[1:] if arguments is None else arguments
    parser = argparse.ArgumentParser("covis", description=covis.__doc__, epilog="covis COMMAND --help has its options.")
    listing = parser.add_subparsers(title="commands", dest="command", metavar="COMMAND", required=True)
    for name, summary in COMMANDS.items():
        listing.add_parser(name, help=summary)
    try:
        _run(parser.parse_args(words[:1]).command, words[1:])
    except (CovisError, OSError) as error:
        print("covis: error:", *str(error).splitlines(), file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("covis: interrupted", file=sys.stderr)
        return 130
    return 0


def program() -> int:
    """`main`, for a process of its own, whose exit need not search torch's many objects for garbage."""
    try:
        return main()
    finally:
        gc.freeze()


def _run(command: str, words: Sequence[str]) -> None:
    import tyro

    name = command.replace("-", "_")
    function = getattr(import_module(f"covis.cli.{name}"), name)
    tyro.cli(function, prog=f"covis {command}", args=words, config=(tyro.conf.FlagCreatePairsOff,))

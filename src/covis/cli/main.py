"""The `covis` command. Imports wait until a command is chosen, so that help is instant."""

import argparse
import atexit
import codecs
import gc
import io
import os
import sys
import warnings
from collections.abc import Sequence
from dataclasses import MISSING, field, fields, make_dataclass
from importlib import import_module
from typing import Annotated, Any

import covis
from covis.runtime.errors import CovisError, machine_failure

COMMANDS = {
    "demo": "try scoring and splatting on two sample photos",
    "score": "say how well images or video frames agree as one rigid scene",
    "compare": "rank generators by that score",
    "splat": "turn a few photos, or a video, into a Gaussian splat",
    "cameras": "find the cameras of photos or a video, as a COLMAP model",
    "view": "look at a splat in the browser",
    "render": "draw a splat as a video or as images",
    "export": "write a splat in another format, or as a web page",
    "generate": "make new views from one image",
    "train-generator": "train the model that makes them",
    "verify": "check the published MEt3R weights",
}
"""Each has a dataclass in `covis.options`, a file in `covis.workflows`, and a function in `covis.cli.commands`."""
_WITH_JSON = "score", "compare", "splat", "cameras", "generate", "train-generator"
_PLAIN = str.maketrans("↓↑×†−", "v^x+-")


def main(arguments: Sequence[str] | None = None) -> int:
    # Spinning OpenMP threads make torch many times slower beside any other busy thread or process.
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")  # Large tensors then take far fewer page faults.
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")
    os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    warnings.filterwarnings("ignore", "Image size .* exceeds limit")  # Pillow's, which is lower than ours.
    words = sys.argv[1:] if arguments is None else arguments
    parser = argparse.ArgumentParser("covis", description=covis.__doc__, epilog="covis COMMAND --help has its options.")
    parser.add_argument("--version", action="version", version=covis.__version__)
    listing = parser.add_subparsers(title="commands", dest="command", metavar="COMMAND", required=True)
    for name, summary in COMMANDS.items():
        listing.add_parser(name, help=summary)
    try:
        _run(parser.parse_args(words[:1]).command, words[1:])
    except (CovisError, OSError) as error:
        print("covis: error:", *str(error).splitlines(), file=sys.stderr)
        return 1
    except Exception as error:
        if not (failure := machine_failure(error)):
            raise
        print("covis: error:", failure, file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("covis: interrupted", file=sys.stderr)
        return 130
    return 0


def program() -> int:
    """`main`, for a process of its own."""
    codecs.register_error("covis", _spelt_plainly)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="covis")
    gc.disable()  # Until the imports are done: searching their many objects for garbage takes a sixth of their time.
    status: list[int] = []
    atexit.register(_leave, status)  # The first to be registered runs last.
    status.append(main())
    return status[0]


def _leave(status: Sequence[int]) -> None:
    """Taking the modules apart would cost a third of a second, and Triton would report the frozen objects as leaks."""
    if status:
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(status[0])


def _spelt_plainly(error: UnicodeError) -> tuple[str, int]:
    """For characters that the output's encoding lacks, as when Windows redirects it to a file."""
    assert isinstance(error, UnicodeEncodeError)
    plain = error.object[error.start : error.end].translate(_PLAIN)
    return plain.encode("ascii", "backslashreplace").decode(), error.end


def _run(command: str, words: Sequence[str]) -> None:
    import tyro

    from covis import options
    from covis.runtime.helps import field_helps

    kind = getattr(options, f"{command.title().replace('-', '')}Options")
    own = {each.name: each for each in fields(kind) if options.PYTHON_ONLY not in each.metadata}
    first = next(each for each in own.values() if not each.kw_only)
    flags: list[Any] = []
    for name, text in field_helps(kind).items():
        if each := own.get(name):
            marks = [tyro.conf.arg(help=text), *[tyro.conf.Positional] * (each is first and each.default is MISSING)]
            flags.append((name, Annotated[each.type, *marks], field(default=each.default)))
    if command in _WITH_JSON:
        flags.append(("json", Annotated[bool, tyro.conf.arg(help="Print one JSON document, not a summary.")], False))
    arguments = make_dataclass("Arguments", flags, namespace={"__doc__": kind.__doc__}, kw_only=True)
    given: Any = tyro.cli(arguments, prog=f"covis {command}", args=words, config=(tyro.conf.FlagCreatePairsOff,))
    module = command.replace("-", "_")
    function = getattr(import_module("covis.cli.commands"), module)
    import_module(f"covis.workflows.{module}")
    if not gc.isenabled():  # As `program` leaves it.
        gc.freeze()
        gc.enable()
    function(**vars(given))

"""The `covis` command. Heavy imports wait until a command runs, so that help is instant."""

import os
import sys
from collections.abc import Sequence

import tyro

from covis.cli.compare import compare
from covis.cli.demo import demo
from covis.cli.export import export
from covis.cli.generate import generate
from covis.cli.render import render
from covis.cli.score import score
from covis.cli.splat import splat
from covis.cli.train_generator import train_generator
from covis.cli.verify import verify
from covis.cli.view import view
from covis.runtime.errors import CovisError


def main(arguments: Sequence[str] | None = None) -> int:
    # Spinning OpenMP threads make torch many times slower beside any other busy thread or process.
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")  # Large tensors then take far fewer page faults.
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")
    os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    try:
        tyro.extras.subcommand_cli_from_dict(
            {
                "demo": demo,
                "score": score,
                "compare": compare,
                "splat": splat,
                "view": view,
                "render": render,
                "export": export,
                "verify": verify,
                "generate": generate,
                "train-generator": train_generator,
            },
            prog="covis",
            description="Score the 3D consistency of a few views, build Gaussian splats from them, and generate more.",
            args=arguments,
            config=(tyro.conf.FlagCreatePairsOff,),
        )
    except (CovisError, OSError) as error:
        print("covis: error:", *str(error).splitlines(), file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("covis: interrupted", file=sys.stderr)
        return 130
    return 0

"""covis verify"""

from pathlib import Path
from typing import Literal

import tyro

from covis.runtime.errors import CovisError


def verify(
    what: tyro.conf.Positional[Literal["met3r"]], stereo_weights: Path | None = None, featup_weights: Path | None = None
) -> None:
    """Check MEt3R on its published weights, against upstream's published noise score and on a tampered pair.

    Args:
        what: The method to check.
        stereo_weights: A local MASt3R checkpoint: a file, or a folder laid out as on the hub.
        featup_weights: A local FeatUp checkpoint.
    """
    from covis.cli.terminal import terminal
    from covis.workflows.verify import verify_met3r

    with terminal():
        checks = verify_met3r(stereo_weights, featup_weights)
    for check in checks:
        print("pass:" if check.passed else "fail:", check.finding)
    if not all(check.passed for check in checks):
        raise CovisError(f"{what} failed a check")

import os
from pathlib import Path

os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")

import pytest


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("there is no CUDA GPU")


@pytest.fixture(scope="session")
def data():
    if not os.environ.get("COVIS_DATA"):
        pytest.skip("COVIS_DATA does not name the folder of real data")
    return Path(os.environ["COVIS_DATA"])


@pytest.fixture
def run(capsys):
    """Run the command line; returns the exit status, standard output and standard error."""
    from covis.cli.main import main

    return lambda *arguments: (main([str(argument) for argument in arguments]), *capsys.readouterr())

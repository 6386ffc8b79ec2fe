import os
from pathlib import Path

os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")

import pytest

# The hub's client overflows on a timeout of years, which mirrors set to mean "wait".
if "HF_HUB_ETAG_TIMEOUT" in os.environ:
    os.environ["HF_HUB_ETAG_TIMEOUT"] = str(min(int(os.environ["HF_HUB_ETAG_TIMEOUT"]), 86_400))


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


def has_lightglue():
    return bool(os.environ.get("COVIS_WEIGHTS")) and Path(os.environ["COVIS_WEIGHTS"], "aliked_lightglue.pth").is_file()


@pytest.fixture
def lightglue():
    if not has_lightglue():
        pytest.skip("COVIS_WEIGHTS does not name a folder with LightGlue's weights")


@pytest.fixture(autouse=True, scope="session")
def no_lightglue_download():
    """No test depends on whether its publishers can be reached."""
    from covis.networks import weights

    def knock(address, knock=weights._knock):
        if "/kornia/" in address:
            raise ConnectionError("the tests do not download it")
        knock(address)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(weights, "_knock", knock)
        yield


@pytest.fixture
def run(capsys):
    """Run the command line; returns the exit status, standard output and standard error."""
    from covis.cli.main import main

    return lambda *arguments: (main([str(argument) for argument in arguments]), *capsys.readouterr())

"""Score the 3D consistency of a few views, build Gaussian splats from them, and generate more."""

import lazy_loader

__version__ = "0.3.0"
# The names are listed in __init__.pyi, and imported on first use, so that `covis --help` does not wait for torch.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

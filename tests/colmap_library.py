"""pycolmap, as a second reader and a reference for the tests. covis itself never imports it beside torch."""


def load_pycolmap():
    import zlib  # noqa: F401, I001  If pycolmap loads first, its zlib takes this one's place and PNG writes crash.
    import pycolmap

    pycolmap.logging.minloglevel = 3
    return pycolmap

"""A program that reads grey images and writes COLMAP's SIFT keypoints, as pickles, until its input ends.

It is the only place where pycolmap is imported, and it must never import torch: on macOS each brings its own OpenMP
runtime, and together they abort.
"""

import os
import pickle
import sys
import zlib  # noqa: F401  If pycolmap loads first, its zlib takes this one's place.
from contextlib import suppress


def main() -> None:
    import pycolmap

    pycolmap.logging.minloglevel = 3
    options = pycolmap.FeatureExtractionOptions(num_threads=1, sift={"edge_threshold": 30})
    extractor = pycolmap.FeatureExtractor.create(options, pycolmap.Device.cpu)
    with os.fdopen(os.dup(1), "wb") as answers, suppress(EOFError):
        os.dup2(2, 1)  # Whatever the library prints stays out of the answers.
        while True:
            keypoints, descriptors = extractor.extract_from_uint8_array(pickle.load(sys.stdin.buffer))
            pickle.dump((pycolmap.keypoints_to_matrix(keypoints)[:, :2].astype(float), descriptors.data), answers)
            answers.flush()


if __name__ == "__main__":
    main()

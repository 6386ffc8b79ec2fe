"""The parts of `covis compare`."""

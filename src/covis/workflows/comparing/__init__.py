"""The stages of `compare`."""

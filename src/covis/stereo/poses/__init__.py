"""Cameras from photos alone."""

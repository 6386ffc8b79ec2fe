"""Cameras, Gaussians and two-view maths. Axes are OpenCV's (x right, y down, z forward); pixel centres are at +0.5."""

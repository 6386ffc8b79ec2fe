"""Keypoints, matches and tracks between frames."""

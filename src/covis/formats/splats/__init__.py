"""Splat files. Each codec converts to and from `Gaussians` in the axes of a 3DGS PLY."""

"""Errors, limits, progress, devices, files and the tools that CPU kernels are written with."""

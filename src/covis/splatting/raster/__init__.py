"""The differentiable Gaussian rasteriser."""

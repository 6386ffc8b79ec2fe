"""From posed views to 3D Gaussians."""

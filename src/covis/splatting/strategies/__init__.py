"""Strategies that add, remove and fade Gaussians during training."""

"""MV-LDM: new views of one image, by multi-view latent diffusion."""

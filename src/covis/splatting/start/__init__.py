"""Starting clouds: each is a function from `Evidence` to `Gaussians`."""

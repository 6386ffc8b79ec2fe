"""Starting clouds: each is a function from `TrainingData` to `Gaussians`."""

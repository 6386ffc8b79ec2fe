"""Ways to bring the features of two frames into one image plane."""

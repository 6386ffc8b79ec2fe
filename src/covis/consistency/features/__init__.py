"""What is compared across the alignment. Each kind is a module from a `Frame` to `Features`."""

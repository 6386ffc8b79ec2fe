"""From aligned features to a value for each pixel."""

"""covis."""

"""The one splat viewer: a WebGL page, saved as a file or served on this machine."""

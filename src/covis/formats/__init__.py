"""Images, video, camera files and splat files, converted to the conventions of `geometry` at the door."""

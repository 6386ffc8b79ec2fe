"""Options and progress bars."""

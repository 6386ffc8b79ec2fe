"""The jobs, joined end to end."""

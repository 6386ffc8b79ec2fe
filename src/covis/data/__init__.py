"""Scenes: what the user's files and arrays stand for."""

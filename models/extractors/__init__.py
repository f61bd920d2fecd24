"""Frozen networks that turn pictures and captions into features."""

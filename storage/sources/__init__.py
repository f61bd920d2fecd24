"""Readers of dataset layouts. A new one is a module with `find` and `read`, and a line in `formats.FORMATS`."""

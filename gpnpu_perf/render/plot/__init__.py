"""Timelines as a picture. Only `drawing` needs matplotlib."""

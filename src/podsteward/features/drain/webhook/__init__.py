"""Drain in admission. `stage` is the way in."""

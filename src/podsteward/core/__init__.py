"""Slim views, patches and verdicts. Nothing here does I/O or reads a clock."""

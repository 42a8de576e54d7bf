"""Drain: a pod leaves traffic, is released by its balancers, and only then stops."""

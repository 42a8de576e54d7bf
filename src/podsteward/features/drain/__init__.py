"""Drain: a pod leaves traffic, is released by its balancers, and only then stops."""

from podsteward.features.drain.feature import FEATURE

__all__ = ["FEATURE"]

"""Gang: a job's pods wait until all of them fit."""

from podsteward.features.gang.feature import FEATURE

__all__ = ["FEATURE"]

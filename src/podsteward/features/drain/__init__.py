"""Drain: a pod leaves traffic, is released by its balancers, and only then stops.

Read the `rules` in this order, in which each imports only those before it: `pod`, `budget`,
`admission`, `plan`, `traffic` and `forecast`. `webhook`, `controller` and `agent` are the effects of each
role, and share only the rules. The files beside them serve the commands, such as `scan`.
"""

from podsteward.features.drain.feature import FEATURE

__all__ = ["FEATURE"]

"""Gang: a job's pods wait until all of them fit.

Read `rules.group`, `rules.queue` and `controller`, in that order. Each imports only those before it.
The files beside them serve the commands, such as `queues`.
"""

from podsteward.features.gang.feature import FEATURE

__all__ = ["FEATURE"]

"""The list of features. The roles and the commands know the features through it alone."""

from typing import Any

from podsteward.features import drain, gang, liveness, mesh
from podsteward.runtime.feature import Feature

# In the order of admission. Gang is first, as its refusal makes the rest needless.
FEATURES: list[Feature[Any]] = [gang.FEATURE, mesh.FEATURE, liveness.FEATURE, drain.FEATURE]

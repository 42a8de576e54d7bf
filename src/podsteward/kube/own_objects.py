"""The names of the objects that podsteward installs. A cluster has one podsteward, so they are fixed."""

from podsteward.kube.resources import MUTATING_WEBHOOKS, VALIDATING_WEBHOOKS

# Mutators run in the order of their names. A mesh must rewrite a probe before we move it.
MUTATING_NAME = "zz-podsteward"
VALIDATING_NAME = "podsteward"
CONFIGURATIONS = (
    (MUTATING_WEBHOOKS, MUTATING_NAME, "/mutate"),
    (VALIDATING_WEBHOOKS, VALIDATING_NAME, "/validate"),
)

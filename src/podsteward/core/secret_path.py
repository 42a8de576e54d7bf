"""The secret in a webhook's path, by which we know that a review comes from the API server.

Managed clusters send a webhook no client certificate. The path is the one thing that they send
which only the webhook configuration holds.
"""

import re

from podsteward.core.objects import Metadata

PLAIN = "/validate"
# On the chart's webhook pods. Those of the first release lack it, and answer 404 to such a path.
SUPPORTED = "podsteward.io/secret-path"

# A segment of a Service's path must be a DNS name, so lower case only.
_SECRET = re.compile(r"/validate/secret-[0-9a-z]{32,200}")


def with_secret(secret: str) -> str:
    return f"{PLAIN}/secret-{secret}"


def has_secret(path: str) -> bool:
    return _SECRET.fullmatch(path) is not None


def is_older_replica(pod: Metadata) -> bool:
    """Return whether one of the chart's pods, or a template, is a webhook that knows no secret path."""
    ours = pod.labels.get("app.kubernetes.io/name") == "podsteward"
    webhook = pod.labels.get("app.kubernetes.io/component") == "webhook"
    return ours and webhook and SUPPORTED not in pod.annotations


def redacted(text: str) -> str:
    return _SECRET.sub(with_secret("REDACTED"), text)

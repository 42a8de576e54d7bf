"""The secret in a webhook's path, by which we know that a review comes from the API server.

Managed clusters send a webhook no client certificate. The path is the one thing that they send
which only the webhook configuration holds.
"""

import re

PLAIN = "/validate"
# On the chart's webhook pods. During an upgrade, the last release's leader reads it.
SUPPORTED = "podsteward.io/secret-path"

# A segment of a Service's path must be a DNS name, so lower case only.
_SECRET = re.compile(r"/validate/secret-[0-9a-z]{32,200}")


def with_secret(secret: str) -> str:
    return f"{PLAIN}/secret-{secret}"


def has_secret(path: str) -> bool:
    return _SECRET.fullmatch(path) is not None


def redacted(text: str) -> str:
    return _SECRET.sub(with_secret("REDACTED"), text)

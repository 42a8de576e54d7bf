"""podsteward looks after a Kubernetes pod at the moments where stock Kubernetes hurts a service."""

from podsteward import deprecated

__version__ = "0.1.0"

deprecated.install()

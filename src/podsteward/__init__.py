"""podsteward looks after a Kubernetes pod at the moments where stock Kubernetes hurts a service."""

__version__ = "0.2.0"

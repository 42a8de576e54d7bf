"""Mesh: a Consul proxy beside each pod, and the pod in Consul's catalog."""

from podsteward.features.mesh.feature import FEATURE

__all__ = ["FEATURE"]

"""Liveness: the kubelet's probes, run by a node agent under a restart budget."""

from podsteward.features.liveness.feature import FEATURE

__all__ = ["FEATURE"]

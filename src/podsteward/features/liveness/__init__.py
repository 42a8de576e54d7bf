"""Liveness: the kubelet's probes, run by a node agent under a restart budget."""

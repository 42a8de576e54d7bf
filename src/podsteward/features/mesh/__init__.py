"""Mesh: a Consul proxy beside each pod, and the pod in Consul's catalog."""

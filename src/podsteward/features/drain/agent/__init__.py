"""Drain on a node: watches a draining pod's traffic, and asks its check."""

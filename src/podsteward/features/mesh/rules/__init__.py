"""Mesh's decisions, as plain functions."""

"""Credentials and HTTP to the API server."""

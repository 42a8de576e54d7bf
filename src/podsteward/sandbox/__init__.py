"""A real, throw-away Kubernetes made of plain binaries, and the demo that runs on it."""

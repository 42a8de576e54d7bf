"""One package per feature. They cooperate only through the state of the pod in the API."""

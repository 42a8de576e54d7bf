"""Short scenes that put each feature beside stock Kubernetes, and check what really happened."""

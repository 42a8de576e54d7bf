"""The answer to a creation, a DELETE or an eviction."""

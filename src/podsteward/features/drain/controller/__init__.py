"""Drain in the leader. `loop` takes each marked pod through its drain."""

"""The webhook's certificates: how they are made, rotated and kept."""

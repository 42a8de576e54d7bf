"""A pod among its siblings: how many may go, and whether a replacement comes first."""

"""All groups together: who has what, who is next, and who gives way. Start at `cycle`."""

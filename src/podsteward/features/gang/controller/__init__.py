"""The admitter. `loop` gathers a snapshot, has the rules make a pass, and writes the result."""

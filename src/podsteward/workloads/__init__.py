"""What a workload is, and which of its pods may be taken out. Nothing here does I/O."""

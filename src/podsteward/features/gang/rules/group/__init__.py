"""One PodGroup: its members, its life from Pending to Completed, and what is written of it."""

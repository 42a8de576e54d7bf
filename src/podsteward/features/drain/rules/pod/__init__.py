"""One pod: its settings, its records, and how far its drain has come."""

"""Gang: a job's pods wait until all of them fit."""

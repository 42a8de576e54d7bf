"""The machinery that features run on: admission, caches, queues, election, telemetry."""

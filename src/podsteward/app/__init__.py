"""Configuration, and the wiring of features into process roles."""

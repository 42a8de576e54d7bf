"""The configuration, the list of features, and the roles that run them."""

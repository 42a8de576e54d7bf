"""The error that a user can mend."""


class Problem(Exception):
    """Problem is something that the user can mend. The message names the cause and the remedy."""

"""Gang decisions, as pure functions of facts and the time."""

"""From sources to a profile, from a profile to variables, and from a pool to free cards."""

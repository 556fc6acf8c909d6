"""Which cases a check tries, and in what order."""

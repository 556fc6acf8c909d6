"""Finding failing cases, shrinking them, and working out what they need."""

"""Takes cases through every stage, and gathers the results of a run."""

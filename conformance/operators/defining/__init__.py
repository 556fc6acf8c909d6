"""From a function of one sequence to an operator that the engine can check."""

"""From an operator to a case: recipes, their values, their features and their files."""

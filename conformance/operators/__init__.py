"""How an operator is declared. The built-in ones are in `builtin`."""

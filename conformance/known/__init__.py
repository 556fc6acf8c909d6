"""Known failures, and their file."""

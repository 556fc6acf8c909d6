"""`lodcheck bench`: times backends side by side, on equal work, after checking their results."""

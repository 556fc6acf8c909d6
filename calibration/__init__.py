"""Measures the suite: planted faults that it must catch, and correct variants that it must not blame.

Nothing in lodcheck imports this package, and it is not installed.
"""

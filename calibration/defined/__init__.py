"""Operators that are defined as a user would, with no tolerance code; two right kernels and three faults for each."""

"""Faults of a percent or two in bfloat16, and right kernels from real libraries that round as much.

Half of each were set aside until the judge's thresholds were settled.
"""

DEFINITIONS = "calibration.subtle.definitions"

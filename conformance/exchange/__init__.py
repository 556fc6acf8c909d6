"""Checks through files, for kernels in any language: cases go out, and results come back."""

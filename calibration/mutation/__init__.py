"""Faults that nobody chose: small mechanical changes to the source of the project's own backends."""

"""Calling a backend, in a worker process or in this one."""

"""Runs the CUDA sources on the host. It verifies them; it is no GPU and says nothing of speed."""

"""Everything about the CuPy backend that needs a GPU: `make gpu-check`."""

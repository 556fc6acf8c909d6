"""JAX's and Flax's own kernels as a backend, and `wrap`, which makes a backend of your JAX functions."""

from lodcheck.backends.jax_backend.wrapper import wrap

__all__ = ["wrap"]

"""Released kernels of other projects, judged by `lodcheck compare`. `make real-kernels` runs them."""

"""Released kernels of other projects, judged by `lodcheck compare`. `make calibrate` runs them."""

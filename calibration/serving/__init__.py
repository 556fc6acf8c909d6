"""Right kernels in each storage form, and faults planted in them."""

"""The kernels that touch the rows. Each returns a small summary that can be merged."""

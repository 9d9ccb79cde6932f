"""One suite of HIP-style kernels, which every backend must pass."""

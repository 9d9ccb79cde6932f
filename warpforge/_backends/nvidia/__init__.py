"""NVIDIA's side of the GPU backend: the driver's calls, and cuBLAS."""

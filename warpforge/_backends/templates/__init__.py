"""The templates in `kernels/`: which one to launch, how to compile it, and its salt."""

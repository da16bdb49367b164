"""What makes kernels fast: the compiler, its cache on disk, and the vector operations."""

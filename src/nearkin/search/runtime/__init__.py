"""What kernels run on: the compiler's settings, SIMD values and the thread pool."""

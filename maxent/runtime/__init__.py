"""JIT compilation, SIMD operations, threads, memory limits and progress reporting."""

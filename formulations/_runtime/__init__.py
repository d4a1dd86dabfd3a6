"""The JIT cache, SIMD intrinsics and the thread pool."""

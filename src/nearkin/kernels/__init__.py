"""All code that is compiled for the CPU.

Kernels are plain Python, declared through `registry` and written with the primitives of `simd`.
They run as object code, through `runtime`. Numba is imported only if `compiler` must make some.

Kernels never allocate. They read and write their arguments, which are arrays, numbers, bound
kernels and tuples of those. In a search, the order of arithmetic is the one written.

A search kernel computes a *reduced distance* (`reduced_distances`) for each row that it cannot
skip, and pushes the rows that pass a threshold (`error_bounds`) onto the query's `candidates`.
`refine` then computes the exact distance (`distances`) of the few that remain, and sorts them.
"""

"""Exact search on an NVIDIA GPU, in Triton kernels over PyTorch.

A search has two passes. The first covers every (query, row) pair, but keeps only the lowest value
in each *group* of 32 to 128 neighbouring rows. The second refines the rows of each query's best few
groups, with the CPU's arithmetic. `refine` says why those groups are enough.

The first pass is the half-precision `coarse_scan` where the metric has one, and otherwise the exact
distance itself, from `distances`.
"""

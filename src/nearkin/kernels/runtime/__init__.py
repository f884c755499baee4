"""Run kernels from object code, without Numba.

`targets` chooses the instruction set, `blocks` lays a call's arguments out, `store` keeps objects
on disk, and `loader` links one into the process.
"""

"""Numba and LLVM. Only `kernels.registry` imports this, and only to compile what is missing.

`frontend` turns Python into LLVM IR, `entry` wraps that in an entry point, and `backend` emits the
object. Importing `vectors`, `memory` and `dot_products` gives the primitives of `kernels.simd`
their meaning in compiled code.
"""

from nearkin.kernels.compiler import backend, dot_products, frontend, memory, user_metric, vectors

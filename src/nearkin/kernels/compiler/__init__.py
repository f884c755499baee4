"""Numba and LLVM. Only `kernels.registry` imports this, and only once a kernel is called.

Importing `vectors`, `memory` and `dot_products` gives the primitives of `kernels.simd` their
meaning in compiled code.
"""

from nearkin.kernels.compiler import dispatch, dot_products, memory, user_metric, vectors

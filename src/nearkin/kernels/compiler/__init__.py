"""Numba and LLVM. Only `kernels.registry` imports this, and only once a kernel is called.

Importing `vectors`, `memory` and `dot_products` gives the primitives of `kernels.simd` their
meaning in compiled code.
"""

from nearkin.kernels.compiler import memory, vectors
from nearkin.kernels.compiler.dispatch import (
    LOCKS,
    declare_helper,
    declare_method,
    make_dispatcher,
    resolve,
)
from nearkin.kernels.compiler.dot_products import PROCESSOR
from nearkin.kernels.compiler.user_metric import compile_user_metric

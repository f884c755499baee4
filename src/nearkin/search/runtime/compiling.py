"""The decorators that turn Python functions into kernels.

Kernels never allocate. They read and write their arguments, so they are compiled without
reference counting, and they release the interpreter lock so that `threads` can run them side by
side. In a search, the order of arithmetic is the one written.
"""

import contextlib
import functools
import hashlib
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
from llvmlite.binding import ffi
from numba.core import event
from numba.core.caching import FunctionCache
from numba.core.codegen import get_host_cpu_features
from numba.core.compiler_lock import global_compiler_lock
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import lower_builtin, overload, register_jitable

from nearkin.parallel import hold_across_forks

Compiled = Callable[..., Any]

_OPTIONS = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}

# A child could not compile with LLVM's state half changed, so a fork waits for any compile in
# progress. It takes Numba's lock before LLVM's, as a compile does.
hold_across_forks(ffi.lib._lock)
hold_across_forks(global_compiler_lock)

_features = numba.config.CPU_FEATURES
_features = get_host_cpu_features() if _features is None else _features
CPU_FEATURES = frozenset(name[1:] for name in _features.split(",") if name.startswith("+"))


def _fingerprint() -> str:
    """Hash all that kernels call, since Numba only watches the file that one is defined in."""
    digest = hashlib.sha256(f"{numba.config.CPU_NAME} {_features}".encode())
    for pattern in "runtime/*.py", "stored.py", "metrics/*.py", "collecting/*.py", "engines/*.py":
        for path in sorted(Path(__file__).parents[1].glob(pattern)):
            digest.update(path.read_bytes())
    return digest.hexdigest()[:12]


_FINGERPRINT = _fingerprint()


class _CheckedCache(FunctionCache):
    """Numba's disk cache, made safe for worker processes that all start cold.

    Two processes that compile one kernel for different types can pick the same data file, so
    the index may point at the other's code. Such an entry counts as a miss.
    """

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        loaded = super().load_overload(sig, target_context)
        return loaded if loaded is not None and loaded.signature.args == tuple(sig) else None


class _Notice(event.Listener):
    """Tell someone who is waiting at a terminal why, the first time in a process."""

    given = False

    def on_start(self, started: Any) -> None:
        dispatcher = started.data["dispatcher"]
        if self.given or not dispatcher.py_func.__qualname__.endswith(_FINGERPRINT):
            return
        self.given = True
        if sys.stderr is not None and sys.stderr.isatty():
            kept = isinstance(dispatcher._cache, _CheckedCache)
            advice = "This happens once." if kept else "Set NUMBA_CACHE_DIR to keep the result."
            print(f"nearkin is compiling for this processor. {advice}", file=sys.stderr, flush=True)

    def on_end(self, _ended: Any) -> None:
        pass


event.register("numba:compile", _Notice())


def kernel(function: Compiled, **options: Any) -> Compiled:
    """Compile an entry point on first use, and keep it on disk if a folder is writable."""
    function.__qualname__ += f"_{_FINGERPRINT}"
    dispatcher: Any = numba.njit(nogil=True, **_OPTIONS, **options)(function)
    with contextlib.suppress(RuntimeError):  # raised when no cache folder is writable
        dispatcher._cache = _CheckedCache(function)
    return dispatcher


def bound(compiled: Any, *arguments: Any) -> Callable[[], Any]:
    """As `functools.partial`, but resolve a kernel's types now, where that does at every call."""
    return functools.partial(compiled.compile(tuple(map(numba.typeof, arguments))), *arguments)


def loose_kernel(function: Compiled) -> Compiled:
    """Compile an entry point whose sums may be reordered. No search uses one."""
    return kernel(function, fastmath={"reassoc", "contract", "nsz"})


def inline(function: Compiled) -> Compiled:
    """Make a helper that is merged into each kernel that calls it."""
    return register_jitable(forceinline=True, **_OPTIONS)(function)


def subroutine(function: Compiled) -> Compiled:
    """Make a helper that is too large, or too rarely reached, to be worth merging."""
    return register_jitable(**_OPTIONS)(function)


def in_both(plain: Compiled) -> Callable[[Compiled], Compiled]:
    """Define an intrinsic, as `numba.extending.intrinsic` does, that is `plain` outside kernels."""

    def define(definition: Compiled) -> Compiled:
        @functools.wraps(definition)
        def function(*arguments: Any) -> Any:
            return plain(*arguments)

        class _Typing(AbstractTemplate):
            key = staticmethod(function)

            def generic(self, kinds: Any, _keywords: Any) -> Any:
                return definition(None, *kinds)[0]

        infer_global(function, numba.types.Function(_Typing))

        @lower_builtin(function, numba.types.VarArg(numba.types.Any))
        def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            return definition(None, *signature.args)[1](context, builder, signature, values)

        return function

    return define


def _resolved(place: int, body_for: Callable[[type], Any]) -> Compiled:
    """Return a function whose body depends on the class of its argument number `place`.

    Unlike a function passed as an argument, it costs nothing at run time and works with the
    disk cache.
    """

    def call(*arguments: Any) -> Any:
        return body_for(type(arguments[place]))(*arguments)

    def choose(*kinds: Any) -> Any:
        return body_for(kinds[place].instance_class)

    overload(call, jit_options={"forceinline": True, **_OPTIONS}, strict=False)(choose)
    return call


def method(name: str, default: Compiled | None = None) -> Compiled:
    """Let kernels call a named tuple's method, or `default` if it has none, as `f(value, ...)`."""
    return _resolved(0, lambda kind: getattr(kind, name, default))


def by_class(place: int, bodies: dict[type, Compiled]) -> Compiled:
    """Let kernels call one of `bodies`, by the class of their argument number `place`."""
    return _resolved(place, bodies.__getitem__)

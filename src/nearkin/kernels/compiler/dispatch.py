"""Compile kernels and helpers with Numba, and keep the results on disk."""

import contextlib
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
from numba.extending import overload, register_jitable

LOCKS = global_compiler_lock, ffi.lib._lock  # in the order that a compile takes them

# Kernels never allocate, so they need no reference counting.
_OPTIONS = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}

_features = numba.config.CPU_FEATURES
_features = get_host_cpu_features() if _features is None else _features
CPU_FEATURES = frozenset(name[1:] for name in _features.split(",") if name.startswith("+"))


def _fingerprint() -> str:
    """Hash the whole `kernels` package, since Numba only watches the file that defines a kernel."""
    settings = f"{numba.config.CPU_NAME} {_features} {numba.config.BOUNDSCHECK}"
    digest = hashlib.sha256(settings.encode())
    for path in sorted(Path(__file__).parents[1].rglob("*.py")):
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


class _CompileNotice(event.Listener):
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


event.register("numba:compile", _CompileNotice())


def make_dispatcher(function: Callable[..., Any], fast_math: bool) -> Any:
    """Return a callable that compiles on first use, and caches on disk if a folder is writable."""
    function.__qualname__ += f"_{_FINGERPRINT}"  # Numba names its cache files after this
    flags = {"reassoc", "contract", "nsz"} if fast_math else False
    dispatcher = numba.njit(nogil=True, fastmath=flags, **_OPTIONS)(function)
    with contextlib.suppress(RuntimeError):  # raised when no cache folder is writable
        dispatcher._cache = _CheckedCache(function)
    return dispatcher


def resolve(dispatcher: Any, arguments: tuple[Any, ...]) -> Callable[..., Any]:
    """Return the entry point for these arguments' types. It does not check the types again."""
    return dispatcher.compile(tuple(map(numba.typeof, arguments)))


def declare_helper(function: Callable[..., Any], *, inline: bool) -> None:
    register_jitable(forceinline=inline, **_OPTIONS)(function)


def declare_method(call: Callable[..., Any], body_for: Callable[[type], Any]) -> None:
    """Compile `call` as the body that suits the class of its first argument, a named tuple."""
    declare = overload(call, jit_options={"forceinline": True, **_OPTIONS}, strict=False)
    declare(lambda *types: body_for(types[0].instance_class))

"""Declare kernels and their helpers, and find the code for each call.

A kernel has a *variant* for each combination of argument types. Its object code comes from the
installed package, or else from the user's cache. Only if both lack it is `compiler` imported, and
with it Numba, to compile that one variant into the cache.
"""

import functools
import importlib
import sys
import threading
from collections import deque
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, Generic, NamedTuple, ParamSpec, TypeVar

from nearkin.kernels.runtime import blocks, loader, store
from nearkin.kernels.runtime.blocks import BoundKernel, Kinds, TupleType, Variant
from nearkin.kernels.runtime.targets import Target, choose_target
from nearkin.parallel import hold_across_forks

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")
Function = TypeVar("Function", bound=Callable[..., Any])

KERNELS: dict[str, "Kernel[..., Any]"] = {}

_PACKAGE = "nearkin.kernels."
_COMPILING = (
    "nearkin is compiling kernels that were not built when it was installed. That takes a few "
    "seconds, once. `nearkin compile` does it ahead."
)
_NOT_KEPT = (
    "nearkin cannot write to its cache, so each process will compile again. Set NEARKIN_CACHE_DIR "
    "to a folder that it can write to."
)
_undeclared: deque[Callable[[Any], None]] = deque()  # each declares one helper to the compiler
_loading = threading.RLock()
# A child could not load or compile if it were forked in the middle of either, so a fork waits.
_fork_locks: list[AbstractContextManager[Any]] = [_loading, loader.LLVM_LOCK]
hold_across_forks(_fork_locks)


def load_compiler() -> Any:
    """Return the `compiler` package, with every helper declared to it."""
    with _loading:
        compiler = importlib.import_module(_PACKAGE + "compiler")
        _fork_locks[1:] = compiler.frontend.NUMBA_LOCK, loader.LLVM_LOCK  # as a compile takes them
        while _undeclared:
            _undeclared[0](compiler)
            _undeclared.popleft()  # only now, or another thread might compile without it
    return compiler


@functools.cache
def processor() -> Target:
    """Return the target whose code this process runs."""
    return choose_target(store.installed_targets())


class Kernel(Generic[Arguments, Result]):
    """An entry point. It returns an integer or nothing, and releases the interpreter lock."""

    def __init__(
        self,
        function: Callable[Arguments, Result],
        *,
        fast_math: bool = False,
        dot_products: bool = False,
    ) -> None:
        self.function = function
        self.fast_math = fast_math
        self.dot_products = dot_products
        self.name = f"{function.__module__}.{function.__name__}"
        self.signatures: dict[TupleType, Variant] = {}  # the variants loaded so far
        self._by_kinds: dict[Kinds, Variant] = {}
        KERNELS[self.name] = self

    def __call__(self, *arguments: Arguments.args, **_: Arguments.kwargs) -> Result:
        return self.bind(*arguments)()

    def bind(self, *arguments: Any) -> BoundKernel:
        """Fill a block with the arguments, for any number of calls."""
        kinds: list[Any] = []
        slots: list[Any] = []
        blocks.flatten(arguments, kinds, slots)
        variant = self._by_kinds.get(tuple(kinds))
        if variant is None:
            variant = self._by_kinds[tuple(kinds)] = self._load(blocks.type_of(arguments))
        return BoundKernel(variant, arguments, slots)

    def _load(self, signature: TupleType) -> Variant:
        with _loading:
            if signature not in self.signatures:
                address = loader.link(Request(self, signature, processor()).code())
                unbound = self.function.__code__.co_argcount - len(signature.fields)
                self.signatures[signature] = Variant(self.name, signature, unbound, address)
            return self.signatures[signature]


class Request(NamedTuple):
    """One variant of a kernel, for one target."""

    kernel: Kernel[..., Any]
    signature: TupleType
    target: Target

    @property
    def compiled_for(self) -> Target:
        return self.target if self.kernel.dot_products else self.target.level

    @property
    def key(self) -> store.ObjectKey:
        name = self.kernel.name.removeprefix(_PACKAGE)
        return store.ObjectKey(self.compiled_for.name, name, blocks.spell(self.signature))

    def compile(self) -> bytes:
        function, fast_math = self.kernel.function, self.kernel.fast_math
        with _loading:
            emit = load_compiler().backend.compile_kernel
            return emit(function, self.signature, self.compiled_for, fast_math=fast_math)

    def code(self) -> bytes:
        """Return the object code, from disk if it is there."""
        if not self.kernel.name.startswith(_PACKAGE):  # the fingerprint does not cover its source
            return self.compile()
        if code := self.key.read():
            return code
        _tell_terminal(_COMPILING)
        code = self.compile()
        try:
            self.key.write(code)
        except OSError:
            _tell_terminal(_NOT_KEPT)
        return code


@functools.cache  # so each message appears once in a process
def _tell_terminal(message: str) -> None:
    if sys.stderr is not None and sys.stderr.isatty():
        print(message, file=sys.stderr, flush=True)


def kernel(function: Callable[Arguments, Result]) -> Kernel[Arguments, Result]:
    """Declare an entry point."""
    return Kernel(function)


def fast_math_kernel(function: Callable[Arguments, Result]) -> Kernel[Arguments, Result]:
    """Declare an entry point whose sums may be reordered and fused. No search uses one."""
    return Kernel(function, fast_math=True)


def dot_product_kernel(function: Callable[Arguments, Result]) -> Kernel[Arguments, Result]:
    """Declare an entry point that multiplies codes, and so has objects for VNNI and `sdot`."""
    return Kernel(function, dot_products=True)


def inline(function: Function) -> Function:
    """Declare a helper that is merged into each kernel that calls it."""
    _undeclared.append(lambda compiler: compiler.frontend.declare(function, inline=True))
    return function


def subroutine(function: Function) -> Function:
    """Declare a helper that is too large, or too rarely reached, to be worth merging."""
    _undeclared.append(lambda compiler: compiler.frontend.declare(function, inline=False))
    return function


def method(name: str, default: Callable[..., Any] | None = None) -> Callable[..., Any]:
    """Let kernels call a named tuple's method, or `default` if it has none, as `f(value, ...)`.

    The method is chosen when the kernel is compiled, so it costs nothing at run time, but each
    class makes another variant. A bound kernel is the way to choose at run time.
    """

    def body_for(record_class: type) -> Any:
        return getattr(record_class, name, default)

    def call(record: Any, *arguments: Any) -> Any:
        return body_for(type(record))(record, *arguments)

    _undeclared.append(lambda compiler: compiler.frontend.declare(call, body_for, inline=True))
    return call

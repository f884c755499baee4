"""The registry of kernels and their helpers, and the only way to the compiler.

The decorators here only take note of a function. The first call of a kernel imports `compiler`,
and hands it all that has been declared.
"""

import importlib
import threading
from collections import deque
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, Generic, NamedTuple, ParamSpec, TypeVar

from nearkin.parallel import hold_across_forks

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")
Function = TypeVar("Function", bound=Callable[..., Any])

KERNELS: dict[str, "Kernel[..., Any]"] = {}

_CALLS_BEFORE_RESOLVING = 8  # resolving types ahead costs about what it saves on this many calls
_undeclared: deque[Callable[[Any], None]] = deque()  # each declares one helper to the compiler
_loading = threading.RLock()
# A child could not compile if it were forked during the import or a compile, so a fork waits.
_fork_locks: list[AbstractContextManager[Any]] = [_loading]
hold_across_forks(_fork_locks)


class Processor(NamedTuple):
    """What the engines need to know of the processor that kernels are compiled for."""

    register_bytes: int
    tile_bytes: int  # the width of a panel of codes
    has_byte_dot_product: bool


def load_compiler() -> Any:
    """Return the `compiler` package, with every helper declared to it."""
    with _loading:
        compiler = importlib.import_module("nearkin.kernels.compiler")
        _fork_locks[1:] = compiler.dispatch.LOCKS
        while _undeclared:
            _undeclared[0](compiler)
            _undeclared.popleft()  # only now, or another thread might compile without it
    return compiler


def processor() -> Processor:
    """Describe the processor, as the compiler sees it."""
    return load_compiler().dot_products.PROCESSOR


class Kernel(Generic[Arguments, Result]):
    """An entry point, compiled for each combination of argument types when first called so.

    It releases the interpreter lock while it runs.
    """

    def __init__(self, function: Callable[Arguments, Result], *, fast_math: bool = False) -> None:
        self.function = function
        self.fast_math = fast_math
        self._dispatcher: Any = None
        KERNELS[f"{function.__module__}.{function.__name__}"] = self

    @property
    def dispatcher(self) -> Any:
        """Numba's callable, which finds the compiled code for its arguments' types."""
        if self._dispatcher is None or _undeclared:
            with _loading:
                dispatch = load_compiler().dispatch
                if self._dispatcher is None:
                    self._dispatcher = dispatch.make_dispatcher(self.function, self.fast_math)
        return self._dispatcher

    def __call__(self, *arguments: Arguments.args, **keywords: Arguments.kwargs) -> Result:
        return self.dispatcher(*arguments, **keywords)

    def bind(self, *arguments: Arguments.args, **_: Arguments.kwargs) -> Callable[[], Result]:
        """Fix the arguments. If the result is called often, their types are resolved only once."""
        entry_point, calls = self.dispatcher, 0

        def call() -> Result:
            nonlocal entry_point, calls
            calls += 1
            if calls == _CALLS_BEFORE_RESOLVING:
                entry_point = load_compiler().dispatch.resolve(entry_point, arguments)
            return entry_point(*arguments)

        return call


def kernel(function: Callable[Arguments, Result]) -> Kernel[Arguments, Result]:
    """Declare an entry point."""
    return Kernel(function)


def fast_math_kernel(function: Callable[Arguments, Result]) -> Kernel[Arguments, Result]:
    """Declare an entry point whose sums may be reordered and fused. No search uses one."""
    return Kernel(function, fast_math=True)


def inline(function: Function) -> Function:
    """Declare a helper that is merged into each kernel that calls it."""
    _undeclared.append(lambda compiler: compiler.dispatch.declare_helper(function, inline=True))
    return function


def subroutine(function: Function) -> Function:
    """Declare a helper that is too large, or too rarely reached, to be worth merging."""
    _undeclared.append(lambda compiler: compiler.dispatch.declare_helper(function, inline=False))
    return function


def method(name: str, default: Callable[..., Any] | None = None) -> Callable[..., Any]:
    """Let kernels call a named tuple's method, or `default` if it has none, as `f(value, ...)`.

    The method is chosen when the kernel is compiled. Unlike a function passed as an argument, it
    costs nothing at run time, and works with the disk cache.
    """

    def body_for(record_class: type) -> Any:
        return getattr(record_class, name, default)

    def call(record: Any, *arguments: Any) -> Any:
        return body_for(type(record))(record, *arguments)

    _undeclared.append(lambda compiler: compiler.dispatch.declare_method(call, body_for))
    return call

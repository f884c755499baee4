"""Turn Python functions into LLVM IR, with Numba's type inference and lowering.

`numba.njit` would also optimise each helper with all that it calls, and emit machine code for it
that nothing runs. Here a function stays a `Unit` of plain IR, which every kernel that calls it
shares, and `backend` optimises each kernel once.
"""

import functools
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, NamedTuple

from llvmlite import binding
from numba import types
from numba.core import compiler, typed_passes, untyped_passes
from numba.core.codegen import CodeLibrary
from numba.core.compiler_lock import global_compiler_lock
from numba.core.compiler_machinery import PassManager
from numba.core.registry import cpu_target
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import lower_builtin

from nearkin.kernels.runtime.store import BOUNDS_CHECKED
from nearkin.kernels.runtime.targets import Target

NUMBA_LOCK = global_compiler_lock
CONTEXT = cpu_target.target_context


class Options(NamedTuple):
    """What a kernel's helpers inherit from it."""

    target: Target
    fast_math: bool


OPTIONS: ContextVar[Options] = ContextVar("options")


class Unit(CodeLibrary):
    """One function's IR, and the libraries of the functions that it calls."""

    def __init__(self, name: str) -> None:
        super().__init__(CONTEXT.codegen(), name)
        self.callees: list[Any] = []
        self.module: Any = None

    def add_ir_module(self, ir_module: Any) -> None:
        self.module = binding.parse_assembly(str(ir_module))

    def add_linking_library(self, library: Any) -> None:
        self.callees.append(library)

    def get_function(self, name: str) -> Any:
        return self.module.get_function(name)

    def get_llvm_str(self) -> str:
        return str(self.module)

    def finalize(self) -> None:
        raise TypeError("A unit has no machine code.")

    get_asm_str = finalize


class _Pipeline(compiler.CompilerBase):
    """Numba's passes, without those for closures, contexts, array expressions and the like."""

    def define_pipelines(self) -> list[Any]:
        passes = PassManager("kernel")
        for each in (
            untyped_passes.TranslateByteCode,
            untyped_passes.FixupArgs,
            untyped_passes.IRProcessing,
            untyped_passes.GenericRewrites,
            untyped_passes.ReconstructSSA,
            typed_passes.NopythonTypeInference,
            typed_passes.PreLowerStripPhis,
            typed_passes.NativeLowering,
            typed_passes.NoPythonBackend,
        ):
            passes.add_pass(each)
        passes.finalize()
        return [passes]


@functools.cache
def lower(
    function: Callable[..., Any], kinds: tuple[Any, ...], options: Options, inline: bool
) -> Any:
    """Return Numba's `CompileResult`, whose `library` is a `Unit`."""
    flags = compiler.Flags()
    flags.nrt = False  # kernels never allocate, so they need no reference counting
    flags.boundscheck = BOUNDS_CHECKED
    flags.error_model = "numpy"
    flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = True
    flags.fastmath = {"reassoc", "contract", "nsz"} if options.fast_math else False
    unit = Unit(function.__qualname__)
    result = compiler.compile_extra(
        CONTEXT.typing_context, CONTEXT, function, kinds, None, flags, {}, unit, _Pipeline
    )
    attribute = "alwaysinline" if inline else "noinline"
    unit.get_function(result.fndesc.llvm_func_name).add_function_attribute(attribute)
    return result


def declare(
    function: Callable[..., Any], body_for: Callable[[type], Any] | None = None, *, inline: bool
) -> None:
    """Let kernels call `function`, or the body that suits the class of its first argument."""

    def lowered(kinds: tuple[Any, ...]) -> Any:
        body = function if body_for is None else body_for(kinds[0].instance_class)
        return lower(body, kinds, OPTIONS.get(), inline)

    class Typing(AbstractTemplate):
        key = staticmethod(function)

        def generic(self, kinds: Any, _keywords: Any) -> Any:
            return lowered(tuple(map(types.unliteral, kinds))).signature

    @lower_builtin(function, types.VarArg(types.Any))
    def emit_call(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        callee = lowered(signature.args)
        context.add_linking_libs([callee.library])
        return context.call_internal(builder, callee.fndesc, signature, values)

    infer_global(function, types.Function(Typing))

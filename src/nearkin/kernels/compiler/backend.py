"""Link a kernel with its helpers, optimise it, and emit it as object code for one target."""

import contextlib
import functools
import gc
from collections.abc import Callable, Iterator
from typing import Any

from llvmlite import binding
from numba import config, types

from nearkin.kernels.compiler import entry, frontend
from nearkin.kernels.compiler.frontend import Options, Unit
from nearkin.kernels.runtime.blocks import TupleType
from nearkin.kernels.runtime.loader import ENTRY_POINT, KEEPS_OBJECTS_TOGETHER
from nearkin.kernels.runtime.targets import Target


def compile_kernel(
    function: Callable[..., Any], signature: TupleType, target: Target, *, fast_math: bool
) -> bytes:
    """Compile one variant. Any parameters that the signature leaves unbound are integers."""
    bound = tuple(map(entry.numba_type, signature.fields))
    kinds = bound + (types.int64,) * (function.__code__.co_argcount - len(bound))
    with _compiling():
        frontend.OPTIONS.set(options := Options(target, fast_math))
        lowered = frontend.lower(function, kinds, options, inline=True)
        module = _linked(entry.entry_point(lowered, len(bound)))
        machine = _machine(target)
        module.triple, module.data_layout = machine.triple, str(machine.target_data)
        tuning = binding.create_pipeline_tuning_options(speed_level=3)
        tuning.slp_vectorization = False
        passes = binding.create_pass_builder(machine, tuning)
        passes.getModulePassManager().run(module, passes)
        return machine.emit_object(module)


@contextlib.contextmanager
def _compiling() -> Iterator[None]:
    """Take Numba's lock, and suspend two things.

    Numba makes millions of objects, which the garbage collector would visit again and again. And a
    user who debugs with `NUMBA_DISABLE_JIT` means their own functions, not the built-ins in ours.
    """
    with frontend.NUMBA_LOCK:
        was_collecting, jit_was_disabled = gc.isenabled(), config.DISABLE_JIT
        gc.disable()
        config.DISABLE_JIT = False
        try:
            yield
        finally:
            config.DISABLE_JIT = jit_was_disabled
            if was_collecting:
                gc.enable()


def _linked(root: Unit) -> Any:
    """Join a unit and all that it calls, and hide everything but the entry point."""
    libraries = [root]
    for library in libraries:
        callees = library.callees if isinstance(library, Unit) else []
        libraries += [callee for callee in dict.fromkeys(callees) if callee not in libraries]
    module = root.module
    for library in libraries[1:]:
        module.link_in(_module_of(library), preserve=True)
    for value in [*module.functions, *module.global_variables]:
        if not value.is_declaration and value.name != ENTRY_POINT:
            value.linkage = "internal"
    return module


@functools.cache
def _module_of(library: Any) -> Any:
    """A library that is no unit is Numba's own, for a built-in, and holds all that it calls."""
    return (
        library.module
        if isinstance(library, Unit)
        else binding.parse_assembly(library.get_llvm_str())
    )


@functools.cache
def _machine(target: Target) -> Any:
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    binding.initialize_native_asmparser()  # for inline assembly
    _, _, system = binding.get_process_triple().partition("-")
    features = [f"+{name}" for name in sorted(target.features)]
    if target.register_bytes == 64:
        features.append("-prefer-256-bit")  # or LLVM vectorises loops at half the width
    if target.name.endswith("-vnni"):
        features.append("+fast-dpwssd")  # or it splits VNNI's product of shorts into two steps
    code_model = "small" if KEEPS_OBJECTS_TOGETHER else "large"
    return binding.Target.from_triple(f"{target.architecture}-{system}").create_target_machine(
        target.cpu, ",".join(features), opt=3, reloc="pic", codemodel=code_model
    )

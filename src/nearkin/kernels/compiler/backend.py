"""Link a kernel with its helpers, optimise it, and emit it as object code for one target."""

import contextlib
import functools
import gc
from collections.abc import Callable, Iterator
from typing import Any

from llvmlite import binding
from numba import types

from nearkin.kernels.compiler import entry, frontend
from nearkin.kernels.compiler.frontend import Options, Unit
from nearkin.kernels.runtime.blocks import TupleType
from nearkin.kernels.runtime.loader import ENTRY_POINT
from nearkin.kernels.runtime.targets import Target


def compile_kernel(
    function: Callable[..., Any], signature: TupleType, target: Target, *, fast_math: bool
) -> bytes:
    """Compile one variant. Any parameters that the signature leaves unbound are integers."""
    bound = tuple(map(entry.numba_type, signature.fields))
    kinds = bound + (types.int64,) * (function.__code__.co_argcount - len(bound))
    with frontend.NUMBA_LOCK, _no_garbage_collection():
        frontend.OPTIONS.set(options := Options(target, fast_math))
        module = _linked(
            entry.entry_point(frontend.lower(function, kinds, options, True), len(bound))
        )
        machine = _machine(target)
        module.triple, module.data_layout = machine.triple, str(machine.target_data)
        tuning = binding.create_pipeline_tuning_options(speed_level=3)
        tuning.slp_vectorization = False
        passes = binding.create_pass_builder(machine, tuning)
        passes.getModulePassManager().run(module, passes)
        return machine.emit_object(module)


@contextlib.contextmanager
def _no_garbage_collection() -> Iterator[None]:
    """Numba makes millions of objects, and the collector would visit each again and again."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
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
        features.append("-prefer-256-bit")
    return binding.Target.from_triple(f"{target.architecture}-{system}").create_target_machine(
        target.cpu, ",".join(features), opt=3, reloc="pic", codemodel="small"
    )

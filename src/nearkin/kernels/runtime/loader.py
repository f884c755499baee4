"""Link object code into this process, with LLVM's ORC linker."""

import functools
import sys
from typing import Any

from llvmlite import binding

ENTRY_POINT = "nearkin_entry"  # the one symbol that an object defines
LLVM_LOCK = binding.ffi.lib._lock  # held in every call to LLVM, by us or by a user's Numba
# JITLink puts an object's code and constants side by side. LLVM's older linker, which is all that
# Windows has, maps them separately, and perhaps farther apart than a 32-bit offset reaches.
KEEPS_OBJECTS_TOGETHER = sys.platform != "win32"

_libraries: list[Any] = []  # dropping one would unload its code


@functools.cache
def _linker() -> Any:
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    return binding.create_lljit_compiler(use_jit_link=KEEPS_OBJECTS_TOGETHER)


def link(code: bytes) -> int:
    """Return the address of an object's entry point. It may use the C library, and nothing else."""
    builder = binding.JITLibraryBuilder().add_object_img(code).add_current_process()
    _libraries.append(None)  # a name cannot be used again, even if linking fails
    _libraries[-1] = builder.export_symbol(ENTRY_POINT).link(_linker(), f"kernel{len(_libraries)}")
    return _libraries[-1][ENTRY_POINT]

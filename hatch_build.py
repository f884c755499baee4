"""Compile the common kernels into a wheel. An editable install gets none.

They are for the processor that builds it, or with `NEARKIN_RELEASE=1` for every one of its
architecture.
"""

import os
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

# pip takes the sources off PYTHONPATH if they are also installed as editable, so this adds them.
_PRECOMPILE = """
import sys
sys.path.insert(0, {sources!r})
from nearkin.precompile import COMMON_METRICS, precompile, release_targets
precompile(COMMON_METRICS, release_targets() if {release} else ())
"""


class KernelObjects(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        self.objects = tempfile.TemporaryDirectory()
        if version == "editable":
            return
        settings = {"NEARKIN_CACHE_DIR": self.objects.name, "NUMBA_BOUNDSCHECK": "0"}
        is_release = os.environ.get("NEARKIN_RELEASE") == "1"
        code = _PRECOMPILE.format(sources=str(Path(self.root, "src")), release=is_release)
        subprocess.run([sys.executable, "-B", "-c", code], env=os.environ | settings, check=True)
        platform = sysconfig.get_platform().replace("-", "_").replace(".", "_")
        build_data["force_include"][self.objects.name] = "nearkin/objects"
        build_data.update(pure_python=False, tag=f"py3-none-{platform}")

    def finalize(self, *_built: Any) -> None:
        self.objects.cleanup()

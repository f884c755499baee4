"""Arrays that may live on a GPU: PyTorch's and CuPy's. Neither library is imported to tell one."""

import sys
from typing import Any, NamedTuple

import numpy as np

_LIBRARIES = {"torch": "Tensor", "cupy": "ndarray"}


def library_of(given: Any) -> str | None:
    """Return "torch" or "cupy" for their arrays, and None for anything else."""
    if type(given) is not np.ndarray:
        for library, kind in _LIBRARIES.items():
            if isinstance(given, getattr(sys.modules.get(library), kind, ())):
                return library
    return None


def is_on_gpu(given: Any) -> bool:
    library = library_of(given)
    return library == "cupy" or (library == "torch" and given.device.type != "cpu")


def on_host(given: Any) -> Any:
    """Return a PyTorch or CuPy array as NumPy's, and anything else as it is."""
    library = library_of(given)
    if library is None:
        return given
    if library == "cupy":
        return given.get()
    narrow = given.is_floating_point() and given.itemsize < 4  # NumPy has no bfloat16
    return (given.float() if narrow else given).numpy(force=True)


class Home(NamedTuple):
    """The kind of array that a caller gave, and so gets back."""

    library: str | None = None
    device: Any = None

    @classmethod
    def of(cls, given: Any) -> "Home":
        library = library_of(given)
        return cls(library, library and given.device)

    def receive(self, answer: Any) -> Any:
        """Convert an array, or each in an array of arrays. Labels that are text stay NumPy's."""
        if self.library is None:
            return on_host(answer)
        import torch

        if isinstance(answer, np.ndarray) and answer.dtype.kind not in "biuf":
            if not (answer.size and isinstance(answer.flat[0], np.ndarray)):
                return answer
            flat, lines = self.receive(np.concatenate(list(answer))), np.empty_like(answer)
            ends = np.cumsum([len(line) for line in answer]).tolist()
            for line, end in enumerate(ends):
                lines[line] = flat[end - len(answer[line]) : end]
            return lines
        if self.library == "torch":
            return torch.as_tensor(answer, device=self.device)
        cupy = sys.modules["cupy"]
        with self.device:
            return (cupy.asarray if isinstance(answer, np.ndarray) else cupy.from_dlpack)(answer)

"""The kinds of array that nearkin meets: NumPy's, SciPy's sparse ones, PyTorch's and CuPy's.

No library is imported in order to recognise one of its arrays.
"""

import math
import sys
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

Array: TypeAlias = NDArray[Any]
Floats: TypeAlias = NDArray[np.float64]
Singles: TypeAlias = NDArray[np.float32]
Longs: TypeAlias = NDArray[np.int64]
Integers: TypeAlias = NDArray[np.int32]
Mask: TypeAlias = NDArray[np.bool_]
# Rows x columns, as a NumPy array, a SciPy sparse array or a tensor. They share no static type.
Matrix: TypeAlias = Any

_CACHE_LINE = 64  # bytes
_GOLDEN_SECTION = 0.6180339887498949
_DEVICE_ARRAY_CLASSES = {"torch": "Tensor", "cupy": "ndarray"}


def is_sparse(given: object) -> bool:
    """Tell whether `given` is a SciPy sparse matrix or array."""
    return hasattr(given, "tocsr")


def as_dense(matrix: Matrix) -> Matrix:
    """Return a sparse matrix as a NumPy array, and anything else as it is."""
    return matrix.toarray() if is_sparse(matrix) else matrix


def aligned_empty(shape: tuple[int, ...], dtype: DTypeLike) -> Array:
    """Allocate an array that starts on a cache line, so that no vector load straddles two."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    raw = np.empty(size + _CACHE_LINE, np.uint8)
    start = -raw.ctypes.data % _CACHE_LINE
    return raw[start : start + size].view(dtype).reshape(shape)


def golden_ratio_order(count: int, taken: int | None = None) -> Integers:
    """Return the first `taken` of a fixed permutation of `count` whose prefixes are evenly spread.

    It steps through the numbers by the golden section of their count, which makes a
    low-discrepancy sequence. So a prefix serves as a sample that needs no seed.
    """
    step = int(count * _GOLDEN_SECTION) or 1
    while math.gcd(step, count) != 1:
        step += 1
    length = count if taken is None else min(taken, count)
    return (np.arange(length) * step % count).astype(np.int32)


def column_medians(rows: Array) -> Floats:
    """Return each column's upper median. `numpy.median` would import `numpy.ma`, which is slow."""
    return np.sort(rows, axis=0)[len(rows) // 2].astype(np.float64)


def library_of(given: object) -> str | None:
    """Return "torch" or "cupy" for their arrays, and None for anything else."""
    if type(given) is not np.ndarray:
        for library, class_name in _DEVICE_ARRAY_CLASSES.items():
            if isinstance(given, getattr(sys.modules.get(library), class_name, ())):
                return library
    return None


def is_on_gpu(given: Any) -> bool:
    """Tell whether `given` is an array in a GPU's memory."""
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


class ArrayOrigin(NamedTuple):
    """The library and device of the array that a caller gave, which its answers share."""

    library: str | None = None
    device: Any = None

    @classmethod
    def of(cls, given: Any) -> "ArrayOrigin":
        library = library_of(given)
        return cls() if library is None else cls(library, given.device)

    def convert(self, answer: Any) -> Any:
        """Convert an array, or each in an array of arrays. Labels that are text stay NumPy's."""
        if self.library is None:
            return on_host(answer)
        import torch

        if isinstance(answer, np.ndarray) and answer.dtype.kind not in "biuf":
            is_ragged = answer.size > 0 and isinstance(answer.flat[0], np.ndarray)
            return self._convert_ragged(answer) if is_ragged else answer
        if self.library == "torch":
            return torch.as_tensor(answer, device=self.device)
        cupy = sys.modules["cupy"]
        with self.device:
            return (cupy.asarray if isinstance(answer, np.ndarray) else cupy.from_dlpack)(answer)

    def _convert_ragged(self, arrays: Array) -> Array:
        """Make one transfer, and cut it up on the device."""
        joined = self.convert(np.concatenate(list(arrays)))
        converted = np.empty_like(arrays)
        ends = np.cumsum([len(array) for array in arrays]).tolist()
        for number, end in enumerate(ends):
            converted[number] = joined[end - len(arrays[number]) : end]
        return converted

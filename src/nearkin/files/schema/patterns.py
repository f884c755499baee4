"""Regular expressions over arrays of text."""

import re
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

Mask = NDArray[np.bool_]

_FEW = 128  # Arrow compiles a pattern at each call, which costs as much as matching this many


def as_mask(marks: Any) -> Mask:
    return marks.to_numpy(zero_copy_only=False)


def matches(texts: pa.Array, pattern: str) -> Mask:
    """Mark the texts that match as a whole."""
    if len(texts) > _FEW:
        return as_mask(pc.match_substring_regex(texts, f"^(?:{pattern})$"))
    match = re.compile(pattern).fullmatch
    return np.array([match(text) is not None for text in texts.to_pylist()], bool)


def groups(texts: pa.Array, pattern: str) -> dict[str, pa.Array]:
    """Return each named group of texts that all match. One that took no part is ""."""
    found = pc.extract_regex(texts, pattern)
    return {field.name: found.field(field.name) for field in found.type}


def integers(digits: pa.Array) -> NDArray[np.int64]:
    """Return strings of digits as numbers, with 0 for ""."""
    return pc.ascii_lpad(digits, 1, "0").cast(pa.int64()).to_numpy()


def equal(texts: pa.Array, text: str) -> Mask:
    return as_mask(pc.equal(texts, pa.scalar(text, texts.type)))

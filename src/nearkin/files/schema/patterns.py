"""Regular expressions over arrays of text."""

import re
from collections import Counter
from collections.abc import Container, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nearkin.arrays import Longs, Mask

_FEW = 512  # Arrow compiles a pattern at each call, which costs as much as matching this many
_SAMPLED = 64


def as_mask(marks: Any) -> Mask:
    return marks.to_numpy(zero_copy_only=False)


def matches(texts: pa.Array, pattern: str) -> Mask:
    """Mark the texts that match as a whole."""
    if len(texts) > 2 * _FEW:
        return as_mask(pc.match_substring_regex(texts, f"^(?:{pattern})$"))
    match = re.compile(pattern).fullmatch
    return np.array([match(text) is not None for text in texts.to_pylist()], bool)


def first_matches(texts: pa.Array, patterns: Sequence[str], overlapping: Container[str]) -> Any:
    """Return the position of the first pattern that each text matches as a whole, or -1.

    No pattern has a group, and only the `overlapping` ones share texts with an earlier one.
    """
    if len(texts) <= 8 * _FEW and len((coded := texts.dictionary_encode()).dictionary) <= _FEW:
        match = re.compile("|".join(f"({pattern})" for pattern in patterns)).fullmatch
        hits = map(match, coded.dictionary.to_pylist())
        numbers = np.array([(hit and hit.lastindex) or 0 for hit in hits], np.int8) - 1
        return numbers[coded.indices.to_numpy()]
    # Each pattern takes a pass over the texts that are left, so the commonest go first.
    sample = texts.take(np.linspace(0, len(texts) - 1, _SAMPLED).astype(np.int64))
    seen = Counter(first_matches(sample, patterns, overlapping).tolist())
    first = [n for n, _ in seen.most_common() if n >= 0 and patterns[n] not in overlapping]
    found, rows = np.full(len(texts), -1, np.int8), np.arange(len(texts))
    for number in [*first, None, *range(len(patterns))]:
        if number is None:  # one pass drops the texts that match nothing
            left = matches(texts, "|".join(patterns))
        else:
            left = ~matches(texts, patterns[number])
            found[rows[~left]] = number
        if not left.all():
            texts, rows = texts.filter(left), rows[left]
        if len(rows) <= _FEW:
            found[rows] = first_matches(texts, patterns, overlapping)
            break
    return found


def groups(texts: pa.Array, pattern: str) -> dict[str, pa.Array]:
    """Return each named group of texts that all match. One that took no part is ""."""
    found = pc.extract_regex(texts, pattern)
    return {field.name: found.field(field.name) for field in found.type}


def integers(digits: pa.Array) -> Longs:
    """Return strings of digits as numbers, with 0 for ""."""
    return pc.ascii_lpad(digits, 1, "0").cast(pa.int64()).to_numpy()


def equal(texts: pa.Array, text: str) -> Mask:
    return as_mask(pc.equal(texts, pa.scalar(text, texts.type)))

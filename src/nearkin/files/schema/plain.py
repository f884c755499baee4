"""Find the forms of plain numbers, such as -12.5, from an array's bytes.

Most cells of a large file are these. Array arithmetic finds their forms several times faster than
a regular expression does. It gives the same form as the patterns in `forms`, or none.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from nearkin.arrays import Longs
from nearkin.files.schema import forms
from nearkin.files.schema.forms import NUMBER_OF

_MOST_OTHER_BYTES = 2.5  # for each text. With more than that, few of them are plain numbers.


def bytes_of(texts: pa.Array) -> tuple[NDArray[np.uint8], Longs]:
    """Return the bytes of a large string array, and where each text starts and the last ends."""
    _, offsets, data = texts.buffers()
    starts = np.frombuffer(offsets, np.int64)[texts.offset : texts.offset + len(texts) + 1]
    own = np.frombuffer(data or b"", np.uint8)[starts[0] : starts[-1]]
    return own, starts - starts[0] if starts[0] else starts


def may_have_spaces(texts: pa.Array) -> bool:
    """Tell whether any text starts or ends with a byte that could be part of white space."""
    data, starts = bytes_of(texts)
    ends = (data.take(places, mode="clip") for places in (starts[:-1], starts[1:] - 1))
    return bool(len(data)) and any((each.view(np.int8) <= ord(" ")).any() for each in ends)


def plain_forms(texts: pa.Array) -> NDArray[np.uint8]:
    """Return each plain number's place in `FORMS`, that of BLANK, or else that of TEXT, 0."""
    data, offsets = bytes_of(texts)
    starts, ends = offsets[:-1], offsets[1:]
    present = ends > starts
    found = ~present * np.uint8(NUMBER_OF[forms.BLANK])
    other = data - np.uint8(ord("0")) > 9
    if not len(data) or np.count_nonzero(other) > _MOST_OTHER_BYTES * len(texts):
        return found
    negative = present & (data.take(starts, mode="clip") == ord("-"))
    other[starts[negative]] = False
    plain, digits = present.copy(), (ends - starts - negative).astype(np.int32)
    zero_first = data.take(starts + negative, mode="clip") == ord("0")
    marks = [np.count_nonzero(data == mark) for mark in b".,"] if other.any() else [0]
    which, places = int(np.argmax(marks)), np.full(len(texts), -1, np.int32)  # after the mark
    if any(marks):  # only the commoner mark is looked for
        points = pc.find_substring(texts, ".,"[which]).to_numpy()
        marked = points >= 0
        other[(starts + points)[marked]] = False
        places = np.where(marked, digits + negative - 1 - points.astype(np.int32), places)
        digits -= places + 1
    plain[np.searchsorted(ends, np.flatnonzero(other), "right")] = False
    plain &= (digits == 1) | ((digits > 1) & ~zero_first)
    doubtful = (places == 3) & (digits <= 3) & ~zero_first
    for form, has_it in (
        (forms.WHOLE, (places < 0) & (digits <= 15)),
        (forms.DECIMALS[which], (places > 0) & ~doubtful),
        (forms.THREE_PLACES[which], doubtful),
    ):
        found += (plain & has_it) * np.uint8(NUMBER_OF[form])
    return found

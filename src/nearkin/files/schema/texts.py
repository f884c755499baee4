"""Find the form of each text in an array."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from nearkin.files.schema import dates, forms, numerals
from nearkin.files.schema.forms import FORMS, NUMBER_OF, Form
from nearkin.files.schema.patterns import Mask, as_mask, matches

ZONE = "zone"  # the label of a date that names one

_LONGEST_VALUE = 400  # bytes: the largest float written out has 309 digits
_ANY_FORM = "|".join([numerals.AMOUNT, *(form.pattern for form in forms.MATCHED)])
_KINDS = np.array([form.kind for form in FORMS])


class Texts(NamedTuple):
    """Texts with their forms. A *label* is a number's unit, a marker's spelling, or `ZONE`."""

    trimmed: pa.Array
    digits: pa.Array  # as `trimmed`, but numbers have only their sign and digits
    forms: NDArray[np.uint8]  # positions in `FORMS`
    labels: NDArray[np.int32]  # positions in `label_names`, of which the first is ""
    label_names: list[str]

    @classmethod
    def of(cls, texts: pa.Array) -> "Texts":
        trimmed = pc.utf8_trim_whitespace(texts.fill_null(""))
        lengths = pc.binary_length(trimmed).to_numpy()
        found = np.where(lengths == 0, NUMBER_OF[forms.BLANK], 0).astype(np.uint8)
        # Most cells are plain numbers or plain words. These steps settle them in few passes.
        whole = as_mask(pc.ascii_is_decimal(trimmed)) & (lengths <= 15)
        whole &= (lengths == 1) | ~as_mask(pc.starts_with(trimmed, "0"))
        found[whole] = NUMBER_OF[forms.WHOLE]
        rest = np.flatnonzero(~whole & (lengths > 0) & (lengths <= _LONGEST_VALUE))
        rest = _match(_taken(trimmed, rest), rest, [forms.POINT], found)
        rest = rest[matches(_taken(trimmed, rest), _ANY_FORM)]
        rest = _match(_taken(trimmed, rest), rest, forms.MATCHED, found)

        # Only amounts are left: numbers with a unit, or with another kind of sign.
        digits, labels, names = trimmed, np.zeros(len(found), np.int32), {"": 0}

        def label(rows: Any, given: pa.Array) -> None:
            coded = given.dictionary_encode()
            numbers = [names.setdefault(name, len(names)) for name in coded.dictionary.to_pylist()]
            labels[rows] = np.array(numbers, np.int32)[coded.indices.to_numpy()]

        if len(rest):
            own, units = numerals.take_apart(_taken(trimmed, rest))
            label(rest, units)
            labels[_match(own, rest, forms.NUMBERS, found)] = 0
            replaced = np.zeros(len(found), bool)
            replaced[rest] = True
            digits = pc.replace_with_mask(trimmed, replaced, own)
        if len(markers := np.flatnonzero(found == NUMBER_OF[forms.MARKER])):
            label(markers, _taken(trimmed, markers))
        if len(dated := np.flatnonzero((_KINDS == "date")[found])):
            zoned = dated[matches(_taken(trimmed, dated), dates.ZONED)]
            labels[zoned] = names.setdefault(ZONE, len(names))
        return cls(trimmed, digits, found, labels, list(names))

    def take(self, rows: Any) -> "Texts":
        trimmed = _taken(self.trimmed, rows)
        digits = trimmed if self.digits is self.trimmed else _taken(self.digits, rows)
        return Texts(trimmed, digits, self.forms[rows], self.labels[rows], self.label_names)

    def where(self, test: Any) -> Mask:
        """Mark the texts whose form passes a test."""
        return np.array([bool(test(form)) for form in FORMS])[self.forms]

    def labelled(self, test: Any) -> Mask:
        """Mark the texts whose label passes a test."""
        return np.array([bool(test(name)) for name in self.label_names])[self.labels]

    def spelled_as(self, markers: Sequence[str]) -> Mask:
        """Mark the texts that equal one of these, in any letter case."""
        if not markers:
            return np.zeros(len(self.forms), bool)
        wanted = pc.utf8_lower(pa.array([each.strip() for each in markers], self.trimmed.type))
        return as_mask(pc.is_in(pc.utf8_lower(self.trimmed), wanted))

    def kinds(self) -> NDArray[np.str_]:
        """Return what each text would be by itself. A code such as `12A` is text."""
        known = self.labelled(lambda unit: not unit or numerals.is_unit(unit))
        kinds = _KINDS[self.forms]
        return np.where((kinds == "number") & ~known, "text", kinds)


def _taken(texts: pa.Array, rows: Any) -> pa.Array:
    """Return the texts at rising positions, without a copy if those are consecutive."""
    if len(rows) and rows[-1] - rows[0] == len(rows) - 1:
        return texts[rows[0] : rows[-1] + 1]
    return texts.take(rows)


def _match(texts: pa.Array, rows: Any, candidates: Sequence[Form], found: Any) -> Any:
    """Record the first form that each text matches, and return the rows of those with none."""
    for form in candidates:
        if len(rows) and (hits := matches(texts, form.pattern)).any():
            found[rows[hits]] = NUMBER_OF[form]
            texts, rows = texts.filter(~hits), rows[~hits]
    return rows

"""Find the form of each text in an array."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from nearkin.arrays import Integers, Mask
from nearkin.files.schema import dates, forms, numerals
from nearkin.files.schema.forms import FORMS, NUMBER_OF, Form
from nearkin.files.schema.patterns import as_mask, first_matches, matches
from nearkin.files.schema.plain import bytes_of, may_have_spaces, plain_forms

ZONE = "zone"  # the label of a date that names one

_LONGEST_VALUE = 400  # bytes: the largest float written out has 309 digits
_OVERLAPPING = {form.pattern for form in forms.OVERLAPPING}
_DATES = [NUMBER_OF[form] for form in forms.DATES]  # consecutive
_KINDS = np.array([form.kind for form in FORMS])


class Texts(NamedTuple):
    """Texts with their forms. A *label* is a number's unit, a marker's spelling, or `ZONE`."""

    trimmed: pa.Array
    digits: pa.Array  # as `trimmed`, but numbers have only their sign and digits
    forms: NDArray[np.uint8]  # positions in `FORMS`
    labels: Integers  # positions in `label_names`, of which the first is ""
    label_names: list[str]

    @classmethod
    def of(cls, texts: pa.Array) -> "Texts":
        trimmed = texts.fill_null("") if texts.null_count else texts
        trimmed = pc.utf8_trim_whitespace(trimmed) if may_have_spaces(trimmed) else trimmed
        found = plain_forms(trimmed)
        rest = np.flatnonzero(found == NUMBER_OF[forms.TEXT])
        rest = rest[np.diff(bytes_of(trimmed)[1])[rest] <= _LONGEST_VALUE] if len(rest) else rest
        rest = _match(_taken(trimmed, rest), rest, forms.MATCHED, found)
        # Amounts are numbers with a unit, or with another kind of sign.
        rest = rest[matches(_taken(trimmed, rest), numerals.AMOUNT)]
        digits, labels, names = trimmed, np.zeros(len(found), np.int32), {"": 0}

        def label(rows: Any, given: pa.Array) -> None:
            coded = given.dictionary_encode()
            numbers = [names.setdefault(name, len(names)) for name in coded.dictionary.to_pylist()]
            labels[rows] = np.array(numbers, np.int32)[coded.indices.to_numpy()]

        if len(rest):
            amounts = _taken(trimmed, rest)
            own, units = numerals.take_apart(amounts)
            label(rest, units)
            labels[_match(own, rest, forms.NUMBERS, found)] = 0
            marked = matches(amounts, forms.MARKED_WHOLE.pattern)
            found[rest[marked]] = NUMBER_OF[forms.MARKED_WHOLE]
            replaced = np.zeros(len(found), bool)
            replaced[rest] = True
            digits = pc.replace_with_mask(trimmed, replaced, own)
        if len(markers := np.flatnonzero(found == NUMBER_OF[forms.MARKER])):
            label(markers, _taken(trimmed, markers))
        if len(dated := np.flatnonzero((found >= _DATES[0]) & (found <= _DATES[-1]))):
            zoned = dated[matches(_taken(trimmed, dated), dates.ZONED)]
            labels[zoned] = names.setdefault(ZONE, len(names))
        return cls(trimmed, digits, found, labels, list(names))

    def take(self, rows: Any) -> "Texts":
        """Return the texts at some rising positions."""
        if len(rows) == len(self.forms):
            return self
        trimmed = _taken(self.trimmed, rows)
        digits = trimmed if self.digits is self.trimmed else _taken(self.digits, rows)
        return Texts(trimmed, digits, self.forms[rows], self.labels[rows], self.label_names)

    def where(self, test: Any) -> Mask:
        """Mark the texts whose form passes a test."""
        return _looked_up(test, FORMS, self.forms)

    def labelled(self, test: Any) -> Mask:
        """Mark the texts whose label passes a test."""
        return _looked_up(test, self.label_names, self.labels)

    def spelled_as(self, markers: Sequence[str]) -> Mask:
        """Mark the texts that equal one of these, in any letter case."""
        if not markers:
            return np.zeros(len(self.forms), bool)
        wanted = pc.utf8_lower(pa.array([each.strip() for each in markers], self.trimmed.type))
        return as_mask(pc.is_in(pc.utf8_lower(self.trimmed), wanted))

    def kinds(self) -> NDArray[np.str_]:
        """Return what each text would be by itself. A code such as `12A` is text."""
        known = self.labelled(lambda unit: not unit or numerals.is_unit(unit))
        codes = ~known & self.where(lambda form: form.kind == "number")
        return _KINDS[np.where(codes, NUMBER_OF[forms.TEXT], self.forms)]


def _looked_up(test: Any, table: Sequence[Any], places: Any) -> Mask:
    """Test the entries at these places. Mostly they are few and agree, which saves the look-up."""
    low, high = (int(places.min()), int(places.max())) if len(places) else (0, 0)
    passed = np.array([bool(test(entry)) for entry in table[low : high + 1]])
    if passed.all() or not passed.any():
        return np.full(len(places), passed[0])
    return passed.take(places - low)


def _taken(texts: pa.Array, rows: Any) -> pa.Array:
    """Return the texts at rising positions, without a copy if those are consecutive."""
    if len(rows) and rows[-1] - rows[0] == len(rows) - 1:
        return texts[rows[0] : rows[-1] + 1]
    return texts.take(rows)


def _match(texts: pa.Array, rows: Any, candidates: Sequence[Form], found: Any) -> Any:
    """Record the first form that each text matches, and return the rows of those with none."""
    matched = first_matches(texts, [form.pattern for form in candidates], _OVERLAPPING)
    numbers = np.array([*map(NUMBER_OF.get, candidates), NUMBER_OF[forms.TEXT]], np.uint8)
    found[rows] = numbers[matched]
    return rows[matched < 0]

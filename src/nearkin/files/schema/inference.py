"""Decide a table's schema from the forms that its cells have."""

from collections import Counter
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from nearkin.files.options import Options
from nearkin.files.schema import forms
from nearkin.files.schema.column_schema import ColumnSchema
from nearkin.files.schema.conversion import is_seconds
from nearkin.files.schema.forms import Form
from nearkin.files.schema.numerals import is_currency, is_unit, same_unit
from nearkin.files.schema.texts import ZONE

_MOST_ODD = 0.05  # of a column's cells. So few are mistakes to name; more make the column text.
_CODES = forms.PADDED, *forms.PADDED_DECIMALS
_CODES_AMONG_WHOLES = forms.LONG, forms.BARE_EXPONENT


@dataclass
class Survey:
    """What a column's cells could be. The surveys of its blocks add up to that of the column."""

    counts: Counter[tuple[Form, str]] = field(default_factory=Counter)  # by form and label
    typed: Counter[str] = field(default_factory=Counter)  # the cells that came with a kind
    declared: bool = False  # whether its strings are text because the format says so

    def add(self, other: "Survey") -> None:
        self.counts.update(other.counts)
        self.typed.update(other.typed)
        self.declared &= other.declared

    def key(self) -> Hashable:
        return frozenset(self.counts.items()), frozenset(self.typed.items()), self.declared

    def tally(self, kind: str, key: Callable[[Form, str], object]) -> Counter[str]:
        """Count the texts of one kind by some property, leaving out those that lack it."""
        totals: Counter[str] = Counter()
        for (form, label), count in self.counts.items():
            if form.kind == kind and (name := key(form, label)):
                totals[str(name)] += count
        return totals

    def count(self, *wanted: Form) -> int:
        return sum(count for (form, _), count in self.counts.items() if form in wanted)


class _Case(NamedTuple):
    survey: Survey
    given: ColumnSchema | None


class Verdict(NamedTuple):
    kind: str
    nearly: str | None = None  # for text: the kind that most of its cells look like


class Evidence(NamedTuple):
    """What a whole file shows beyond doubt, and so settles for columns that show nothing."""

    decimal: str | None = None
    grouping: frozenset[str] = frozenset()  # the decimal marks seen beside a thousands separator
    order: str | None = None
    usual_decimal: str = "."  # a comma, between semicolons


def infer_schema(
    surveys: Mapping[str, Survey],
    known: Mapping[str, ColumnSchema | None],
    options: Options,
    delimiter: str = "",
) -> tuple[dict[str, ColumnSchema], dict[str, str]]:
    """Return each column's schema, and the kind that some columns of text only narrowly are not.

    A column that is `known`, from training, keeps its kind and all that training settled.
    """
    # The columns of a wide table are mostly alike, and each distinct case is decided once.
    keys = {name: (survey.key(), known.get(name)) for name, survey in surveys.items()}
    cases = {key: _Case(surveys[name], key[1]) for name, key in keys.items()}
    verdicts = {
        key: Verdict(given.kind) if given else judge(survey)
        for key, (survey, given) in cases.items()
    }
    kinds = [(cases[key].survey, verdict.kind) for key, verdict in verdicts.items()]
    evidence = gather_evidence(kinds, delimiter)
    # Training's decimal mark gives way to the file's, once some column shows that they differ.
    resaved = any(
        given.decimal not in (None, evidence.decimal)
        and evidence.decimal in survey.tally("number", _needs)
        for survey, given in cases.values()
        if given
    )
    decided = {}
    for key, (survey, given) in cases.items():
        if given is None:
            decided[key] = _new_column(survey, verdicts[key], options, evidence)
        else:
            own = evidence if resaved or not given.decimal else evidence._replace(decimal=None)
            decided[key] = settle(given, survey, options, own), None
    schema = {name: decided[key][0] for name, key in keys.items()}
    return schema, {name: near for name, key in keys.items() if (near := decided[key][1])}


def _new_column(
    survey: Survey, verdict: Verdict, options: Options, evidence: Evidence
) -> tuple[ColumnSchema, str | None]:
    kind, nearly = verdict
    if kind == "number" and _only_dotted(survey, options, evidence):
        nearly = kind
    elif kind != "text":
        schema = settle(ColumnSchema(kind), survey, options, evidence)
        if not survey.declared or _are_plain_dates(survey, schema):
            return schema, None
    if survey.declared:  # whole numbers that are declared as text are most likely codes
        nearly = kind if kind == "number" and survey.tally(kind, _needs) else None
    text = ColumnSchema("text", keeps=_kept_markers(survey))
    return settle(text, survey, options, evidence), nearly


def judge(survey: Survey, most_odd: float = _MOST_ODD, *, months: bool = False) -> Verdict:
    """Choose the kind that all but `most_odd` of the cells have, or else text.

    With `months`, 2010-11 is a date. A model may take it so, because a model changes no cell.
    """
    if set(survey.typed) & {"text", "other"}:
        return Verdict(next(iter(survey.typed)))
    fitting, present = Counter(survey.typed), survey.typed.total()
    unit, laps = _unit(survey), survey.count(forms.LAP)
    for (form, label), count in survey.counts.items():
        if form.kind in ("missing", "placeholder"):
            continue
        present += count
        if laps and is_seconds(form) and not label:
            fitting["duration"] += count
        elif form.kind == "number" and label and not same_unit(label, unit) and not _is_sign(label):
            fitting["text"] += count
        elif months or form is not forms.MONTH:
            fitting[form.kind] += count
    if not present:
        only_placeholders = survey.count(forms.PLACEHOLDER)
        return Verdict("text" if only_placeholders else next(iter(survey.typed), "number"))
    kind, count = max(fitting.items(), key=lambda pair: pair[1], default=("text", 0))
    if kind == "text" or 2 * count <= present:
        return Verdict("text")
    if (kind == "number" and _are_codes(survey)) or (kind == "boolean" and count < present):
        return Verdict("text", kind if survey.count(*forms.PADDED_DECIMALS) else None)
    if present - count > most_odd * present or (kind == "duration" and _clock_in_doubt(survey)):
        return Verdict("text", kind)
    return Verdict(kind)


def _clock_in_doubt(survey: Survey) -> bool:
    """Beside 1:02:30, a time such as 45:10 or 19:30 may be in minutes rather than in hours."""
    early, full = survey.count(forms.EARLY_CLOCK), survey.count(forms.FULL_CLOCK)
    if survey.count(forms.LAP) or not (early or full):
        return False
    return bool(survey.count(forms.LONG_CLOCK) or (survey.count(forms.SHORT_CLOCK) and not full))


def _are_codes(survey: Survey) -> bool:
    """Tell a column with cells that a number would not preserve, as 007, or only like numbers."""
    bare = {form for form, label in survey.counts if form.kind == "number" and not label}
    lettered = {form for form, label in survey.counts if label.isalpha()}  # as 007g and EUR001
    if (bare | lettered) & set(_CODES):
        return True
    if survey.typed:
        return False
    fractions = any(form.needs or form.doubtful or form is forms.SCIENTIFIC for form in bare)
    if bare & set(_CODES_AMONG_WHOLES) and not fractions:
        return True
    return bare in ({forms.INFINITE}, {forms.ADDRESS}, {forms.MARKED_WHOLE}) and not _unit(survey)


def _only_dotted(survey: Survey, options: Options, evidence: Evidence) -> bool:
    """Tell a column such as 10.200.300 throughout, in a file that has no decimal comma."""
    seen = {(form, label) for form, label in survey.counts if form.kind == "number"}
    dotted = bool(seen) and seen <= {(forms.DOTTED, ""), (forms.ADDRESS, "")}
    return dotted and not survey.typed and (options.decimal or evidence.decimal) != ","


def _are_plain_dates(survey: Survey, schema: ColumnSchema) -> bool:
    """Tell whether strings that were declared as text can become dates without any doubt."""
    seen = {(form, label) for form, label in survey.counts if form is not forms.BLANK}
    return schema.kind == "date" and all(
        form.kind == "date"
        and form is not forms.MONTH
        and (label == ZONE) == schema.zoned
        and (schema.order if form.doubtful else form.needs in ("", schema.order))
        for form, label in seen
    )


def _kept_markers(survey: Survey) -> tuple[str, ...]:
    if survey.declared:
        return tuple(sorted(survey.tally("missing", lambda _, spelling: spelling)))
    present = sum(n for (form, _), n in survey.counts.items() if form.kind != "missing")
    places = 2 * survey.count(forms.TWO_LETTERS) > present or survey.count(forms.REGION)
    return ("NA",) if places else ()


def gather_evidence(columns: list[tuple[Survey, str]], delimiter: str = "") -> Evidence:
    """Sum up columns, each with its kind. Where they disagree, nothing is settled."""
    shown = {form for survey, kind in columns for form, _ in survey.counts if form.kind == kind}
    marks = {form.needs for form in shown if form.kind == "number" and form.sure} - {""}
    orders = {form.needs for form in shown if form.kind == "date"} - {"", "ymd"}
    return Evidence(
        marks.pop() if len(marks) == 1 else None,
        frozenset(form.needs for form in shown if form.grouped and form.sure),
        orders.pop() if len(orders) == 1 else None,
        "," if delimiter == ";" else ".",
    )


def settle(
    schema: ColumnSchema, survey: Survey, options: Options, evidence: Evidence
) -> ColumnSchema:
    """Fill in what the schema leaves open."""
    if options.missing:
        given = {marker.strip().lower() for marker in options.missing}
        keeps = tuple(marker for marker in schema.keeps if marker.lower() not in given)
        missing = tuple(dict.fromkeys([*schema.missing, *options.missing]))
        schema = replace(schema, missing=missing, keeps=keeps)
    if schema.kind == "number":
        decimal, grouped = _decimal(schema, survey, options, evidence)
        unit = schema.unit or _unit(survey)
        if schema.unit == "" and not is_currency(unit or ""):
            unit = ""
        return replace(schema, decimal=decimal, grouped=grouped, unit=unit)
    if schema.kind == "date":
        shown = _commonest(survey.tally("date", lambda form, _: form.needs.replace("ymd", "")))
        zones = _commonest(survey.tally("date", lambda _, label: label or "none"))
        zoned = zones and zones == ZONE if schema.zoned is None else schema.zoned
        order = options.dates or schema.order or shown or evidence.order
        return replace(schema, order=order, zoned=None if zoned is None else bool(zoned))
    if schema.kind == "duration" and schema.order is None:
        hours = "h:m" if survey.count(forms.SHORT_CLOCK, forms.LONG_CLOCK) else None
        return replace(schema, order="m:s" if survey.count(forms.LAP) else hours)
    return schema


def _decimal(
    schema: ColumnSchema, survey: Survey, options: Options, evidence: Evidence
) -> tuple[str | None, bool]:
    """Return the decimal mark, or None if in doubt; and whether digits were seen grouped."""
    doubtful = survey.tally("number", lambda form, _: form.doubtful)
    shown = _commonest(survey.tally("number", _needs), schema.decimal)
    mark = options.decimal or shown or evidence.decimal or schema.decimal
    if mark is None:
        # Money rarely has three decimals, so 1.200 € is in doubt wherever it stands.
        money = survey.tally("number", lambda form, unit: form.doubtful and is_currency(unit))
        is_point = set(doubtful) == {"."} == {evidence.usual_decimal} and not money
        return "." if is_point else None, False
    grouped = (schema.grouped and mark == schema.decimal) or mark in evidence.grouping
    # A stray 3,5 must not turn every 1.125 into 1125: that takes a cell such as 1.125,5.
    against_custom = mark != evidence.usual_decimal and evidence.usual_decimal in doubtful
    if against_custom and not (grouped or options.decimal):
        return None, False
    return mark, grouped or bool(set(doubtful) - {mark})


def _needs(form: Form, _label: str) -> str:
    return form.needs


def _unit(survey: Survey) -> str | None:
    """Return the commonest currency or percent sign, or a unit that most numbers have."""
    units = survey.tally("number", lambda _, unit: unit and is_unit(unit) and unit)
    if (unit := _commonest(units)) is None or _is_sign(unit):
        return unit
    numbers = survey.tally("number", lambda _, __: True).total() + survey.typed["number"]
    same = sum(count for other, count in units.items() if same_unit(other, unit))
    return unit if 2 * same > numbers else None


def _is_sign(unit: str) -> bool:
    return unit == "%" or is_currency(unit)


def _commonest(counts: Counter[str], preferred: str | None = None) -> str | None:
    """Of equally common ones, take the preferred one, and then the first in sorted order."""
    return min(counts, key=lambda name: (-counts[name], name != preferred, name), default=None)

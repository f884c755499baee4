"""What a column's name says about it, where its cells cannot.

The numbers 1 to 100 may be a row number or a sweep of doses, and a number that repeats may be a
customer or an age. Only the name tells them apart.
"""

import re
from typing import Any


def _any_of(words: str) -> str:
    return f"(?:{'|'.join(words.split())})"


_ENTITY = _any_of(
    "account acct booking card case client contract cust customer device employee household "
    "invoice item member order participant patient person player policy product record "
    "respondent sample serial session shop store student subject ticket transaction user visit"
)
_PERSON = _any_of("client customer employee participant patient person respondent subject user")
_IDENTIFIER = re.compile(
    rf"(.* )?{_any_of('id uid uuid guid identifier')}|id .*"
    rf"|(.* )?{_ENTITY} ?{_any_of('id key no nr num number ref')}"
    rf"|{_PERSON}( code)?|{_any_of('hhid mrn ssn')}"
)
_COUNTER = re.compile(
    rf"(.* )?{_any_of('key index idx no nr num number order ref row rownames seq sequence')}"
    rf"|{_ENTITY}|{_any_of('entry line obs observation rowid rownum sno')}|unnamed( \d+)?|"
)
_MEASURE = re.compile(
    r"\b"
    + _any_of(
        "age altitude amount angle area capacity concentration cost count current degree depth "
        "distance dose duration elevation epoch force frequency height hour humidity income "
        "length level load mass minute percent power pressure price quantity radius rate rpm "
        "score second size speed step temp temperature velocity voltage volume wavelength weight "
        "width alpha iteration lag layer round threshold tree k ph c cm hz kg km mg ml mm ms"
    )
    + r"s?\b|time|date|year|month|week|day|period|^t$|^ts$|^(n|num|max|min) \w"
)


def words_of(name: Any) -> str:
    """Split `customerID`, `customer_id` or `lat2` into lower-case words."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z\d])|(?<=[A-Z])(?=[A-Z][a-z]{2})", " ", str(name))
    return " ".join(re.findall(r"[^\W_]+", spaced.replace("#", " no "))).casefold()


def names_an_identifier(name: Any) -> bool:
    """Tell a name such as `customer_id`, which is no measurement even if its values repeat."""
    return bool(_IDENTIFIER.fullmatch(words_of(name)))


def names_a_counter(name: Any) -> bool:
    """Tell a name such as `row` or `order`, which is an identifier if no value repeats."""
    return names_an_identifier(name) or bool(_COUNTER.fullmatch(words_of(name)))


def names_a_measure(name: Any) -> bool:
    return bool(_MEASURE.search(words_of(name)))

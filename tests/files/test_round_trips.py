"""Seeded random tables, written in every format and dialect, read back the same or are refused."""

import csv
import datetime
import gzip
import io
import json
import random
import warnings

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pyarrow import feather, parquet
from sheets import ods_bytes, xls_bytes, xlsx_bytes

from nearkin import read_table
from nearkin.files.formats import delimited
from nearkin.files.schema import forms, patterns
from nearkin.files.schema.plain import plain_forms

WORDS = ["Na", "none", "Nan", "Ann Lee", "O'Neil", 'a "big" one', '5" disk', "x, y; z", "a|b"]
WORDS += ["two\nlines", "Drömö", "東京", r"C:\data", "#3 seed", "Total", "tab\tbed", "=1+1", "true"]
CODES = [
    lambda rng: f"{rng.randrange(1, 99):02}E{rng.randrange(9)}",
    lambda rng: f"0{rng.randrange(9999):04}",
    lambda rng: f"10.{rng.randrange(10, 99)}.{rng.randrange(100, 999)}",
    lambda rng: ".".join(str(rng.randrange(100, 255)) for _ in range(4)),
    lambda rng: f"{rng.randrange(1, 40)}A",
    lambda rng: str(rng.randrange(10**17, 10**18)),
]
START = datetime.datetime(1995, 1, 1)


def random_column(rng, rows):
    """Return its kind and its cells, of which the first is never missing."""
    kind = rng.choice(["whole", "number", "number", "word", "code", "boolean", "day", "moment"])
    kind = "duration" if rng.random() < 0.1 else kind
    scale, places, code = 10 ** rng.randrange(7), rng.randrange(1, 6), rng.choice(CODES)
    cell = {
        "whole": lambda: rng.randrange(-scale, 9 * scale),
        "number": lambda: round(rng.gauss(0, scale), places),
        "word": lambda: rng.choice(WORDS),
        "code": lambda: code(rng),
        "boolean": lambda: rng.random() < 0.5,
        "day": lambda: START + datetime.timedelta(rng.randrange(9000)),
        "moment": lambda: START + datetime.timedelta(seconds=rng.randrange(10**9)),
        "duration": lambda: datetime.timedelta(seconds=rng.randrange(500_000)),
    }[kind]
    holes = rng.choice([0, 0, 0.2])
    cells = [None if row and rng.random() < holes else cell() for row in range(rows)]
    if kind in ("word", "code"):  # one cell shows that it is text
        word = rng.choice(["Oslo", 'said "no"'])
        cells[0] = {"word": word, "code": "01E2" if code is CODES[0] else cells[0]}[kind]
    return kind, cells


def random_table(rng):
    rows = rng.choice([1, 2, 5, 40, 300])
    columns = {f"field {n}": random_column(rng, rows) for n in range(rng.randrange(1, 6))}
    return {"key": ("word", [f"r{row}x" for row in range(rows)])} | columns


def as_delimited(table, rng):
    delimiter = rng.choice(",;\t|")
    mark = rng.choice(".," if delimiter == ";" else "...,")
    grouping = rng.choice(["", "", "," if mark == "." else ".", "\u00a0"])
    day = rng.choice(["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d %b %Y", "%m/%d/%y"])
    clock, hole = rng.choice(["%H:%M:%S", "%I:%M:%S %p"]), rng.choice(["", "", "n/a", "NULL", "?"])

    def spelled(kind, cell):
        if cell is None:
            return hole
        if kind == "number":
            return f"{cell:_}".replace(".", mark).replace("_", grouping)
        if kind == "duration":
            return f"{cell // datetime.timedelta(hours=1)}:{str(cell)[-5:]}"
        formats = {"day": day, "moment": f"{day} {clock}"}
        return cell.strftime(formats[kind]) if kind in formats else str(cell)

    # Only an escaped quote can show that a file has escapes.
    escaped = any('"' in str(cells[0]) for _, cells in table.values()) and rng.random() < 0.5
    out = io.StringIO()
    writer = csv.writer(
        out,
        delimiter=delimiter,
        quoting=csv.QUOTE_ALL if escaped or rng.random() < 0.3 else csv.QUOTE_MINIMAL,
        lineterminator=rng.choice(["\n", "\r\n"]),
        **{"doublequote": False, "escapechar": "\\"} if escaped else {},
    )
    writer.writerow(table)
    columns = [[spelled(kind, cell) for cell in cells] for kind, cells in table.values()]
    writer.writerows(zip(*columns, strict=True))
    content = out.getvalue().encode(rng.choice(["utf-8", "utf-8", "utf-8-sig", "utf-16"]))
    return gzip.compress(content) if rng.random() < 0.1 else content


def as_rows(table):
    return [list(table), *map(list, zip(*(cells for _, cells in table.values()), strict=True))]


def as_records(table):
    names, *rows = as_rows(table)
    return [json.dumps(dict(zip(names, row, strict=True)), default=str) for row in rows]


def as_columnar(table, write):
    buffer = io.BytesIO()
    write(pa.table({name: cells for name, (_, cells) in table.items()}), buffer)
    return buffer.getvalue()


WRITERS = {
    "delimited": as_delimited,
    "xlsx": lambda table, _: xlsx_bytes(as_rows(table)),
    "xls": lambda table, _: xls_bytes(as_rows(table)),
    "ods": lambda table, _: ods_bytes(as_rows(table)),
    "Parquet": lambda table, _: as_columnar(table, parquet.write_table),
    "Feather": lambda table, _: as_columnar(table, feather.write_feather),
    "JSON Lines": lambda table, _: "\n".join(as_records(table)).encode(),
    "JSON array": lambda table, _: f"[{','.join(as_records(table))}]".encode(),
}
DOUBTS = "decimal mark or a thousands separator|day or month first|quotation mark"


@pytest.mark.parametrize("form", WRITERS)
def test_a_random_table_reads_back_the_same_or_is_refused(form, tmp_path, monkeypatch):
    monkeypatch.setattr(delimited, "_CHUNK", 3000)
    monkeypatch.setattr(delimited, "_CHUNK_ROWS", 20)
    monkeypatch.setattr(delimited, "_FOOTER_SIZE", 100)
    count, refusals = 400 if form == "delimited" else 30, []
    for seed in range(count):
        rng = random.Random(seed)
        table = random_table(rng)
        if form.startswith("JSON"):  # which has no durations
            table = {name: own for name, own in table.items() if own[0] != "duration"}
        (tmp_path / "table").write_bytes(WRITERS[form](table, rng))
        try:
            with warnings.catch_warnings(action="ignore"):
                found = read_table(tmp_path / "table")
        except ValueError as error:
            refusals.append((seed, str(error)))
            continue
        cells = found.astype(object).where(found.notna(), None).to_dict("list")
        assert cells == {name: own for name, (_, own) in table.items()}, seed
    assert not [each for each in refusals if not pd.Series([each[1]]).str.contains(DOUBTS)[0]]
    assert len(refusals) <= (0.15 * count if form == "delimited" else 0)


def rows_or_error(text, dialect):
    """Return each row that has any cell, without the spaces that the schema trims anyway."""
    try:
        items = list(delimited.parse(io.StringIO(text, newline=""), dialect))
    except ValueError as error:
        return str(error)
    rows = []
    for item in items:
        if isinstance(item, delimited.Run):
            cells = zip(*(column.to_pylist() for column in item.cells.columns), strict=True)
            rows += zip(item.lines.tolist(), cells, strict=True)
        else:
            rows.append(item)
    trimmed = [(line, [cell.strip(" ") for cell in cells]) for line, cells in rows]
    return [(line, cells) for line, cells in trimmed if any(cells)]


@pytest.mark.parametrize("delimiter", [",", " ", "\t"])
def test_arrow_and_the_strict_parser_agree_wherever_chunks_end(delimiter, monkeypatch):
    cells = ["1", "ab", "", '"q"', f'"x{delimiter}y"', '"a\nb"', '"a\r\n""b"""', '5"', "é", " c"]
    damage, runs = ['"open', '"shut"up', f"1{delimiter}2", ' "late"', '"early" '], 0
    regular, dialect = delimited._regular, delimited.Dialect(delimiter)

    def counted(chunk, dialect):
        nonlocal runs
        runs += (parsed := regular(chunk, dialect)) is not None
        return parsed

    for seed in range(150):
        rng = random.Random(seed)
        own, end = rng.sample(cells, 4), rng.choice(["\n", "\r\n", "\r"])
        rows = [[rng.choice(own) for _ in range(3)] for _ in range(80)]
        if seed % 2:
            rng.choice(rows)[rng.randrange(3)] = rng.choice(damage)
        text = "".join(delimiter.join(row) + end * rng.choice([1] * 50 + [2]) for row in rows)
        with monkeypatch.context() as patch:
            patch.setattr(delimited, "_FOOTER_SIZE", 10**6)
            expected = rows_or_error(text, dialect)
            patch.setattr(delimited, "_regular", counted)
            for name in "_CHUNK", "_FOOTER_SIZE", "_CHUNK_ROWS":
                patch.setattr(delimited, name, rng.randrange(1, 12))
            assert rows_or_error(text, dialect) == expected, seed
    assert runs > 200


PIECES = [*"0123456789" * 3, *".,-+e:/ E", "000", "123", "2024", "12", "NA", "na", "Jan", "OK"]
TEXTS = st.lists(st.sampled_from(PIECES), max_size=7).map("".join)
PATTERNS = [form.pattern for form in forms.MATCHED]
OVERLAPPING = {form.pattern for form in forms.OVERLAPPING}


def matching(text):
    return [n for n, each in enumerate(PATTERNS) if patterns.matches(pa.array([text]), each)[0]]


@settings(max_examples=150, derandomize=True, deadline=None)
@given(st.lists(TEXTS, min_size=1, max_size=12))
def test_every_way_to_find_a_form_gives_the_first_pattern_that_matches(texts):
    matched = list(map(matching, texts))
    assert all(PATTERNS[n] in OVERLAPPING for each in matched for n in each[1:])
    expected = np.array([each[0] if each else -1 for each in matched])
    for copies in 1, 5000:  # by Python's engine, and by Arrow's
        array = pa.array(texts * copies, pa.large_string())
        found = patterns.first_matches(array, PATTERNS, OVERLAPPING)
        assert (found.reshape(copies, -1) == expected).all()
    quick = plain_forms(pa.array(["9", *texts], pa.large_string())[1:])
    for text, form, number in zip(texts, quick, expected, strict=True):
        assert forms.FORMS[form] in (forms.TEXT, forms.MATCHED[number] if text else forms.BLANK)

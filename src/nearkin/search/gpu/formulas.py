"""The distances that users see, with the same float64 operations as `metrics.formulas`.

Kernels here are launched without fused multiply-adds. They return *keys*: a distance's bits as an
int64, which order as distances do, and leave room above infinity for `ABSENT`.

Rows lie in panels of 32, a column at a time, so a warp fetches one column of a group in one load::

    panel 0:  x0 x1 ... x31  y0 y1 ... y31  z0 ...    panel 1:  x32 x33 ...
"""

from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl

from nearkin.search.gpu.card import UNFUSED, Card
from nearkin.search.metrics import formulas, unbounded
from nearkin.search.metrics.metric import Metric

ABSENT = 2**63 - 1
PANEL = 32

KINDS = {
    formulas.Euclidean: "euclidean",
    formulas.SquaredEuclidean: "sqeuclidean",
    formulas.Cosine: "cosine",
    formulas.Manhattan: "manhattan",
    formulas.Chebyshev: "chebyshev",
    formulas.Hamming: "hamming",
    unbounded.NanEuclidean: "nan_euclidean",
}

# Kernels can read only globals of this type.
_ABSENT, _PANEL = tl.constexpr(ABSENT), tl.constexpr(PANEL)
_UNDERFLOWING, _BOOST = tl.constexpr(formulas.UNDERFLOWING), tl.constexpr(formulas.BOOST)
_CANCELLING, _INFINITY = tl.constexpr(formulas.CANCELLING), tl.constexpr(float("inf"))


class Formula(NamedTuple):
    kind: str
    weights: torch.Tensor | None

    @classmethod
    def of(cls, metric: Metric, card: Card) -> "Formula":
        formula = metric.gauge.formula
        if type(formula) not in KINDS:
            raise ValueError(
                f"A GPU searches dense rows by these metrics: {', '.join(KINDS.values())} and "
                "seuclidean. Use device='cpu' for any other, and for sparse rows."
            )
        weights = getattr(formula, "weights", None)
        plain = weights is None or (weights == 1).all()
        return cls(KINDS[type(formula)], None if plain else card.fetch(weights, torch.float64))


def lowest_keys(
    card: Card, formula: Formula, panels: Any, is_open: Any, queries: Any, group: int
) -> torch.Tensor:
    """Return queries x groups: the key of each group's nearest open row."""
    tiles, count = card.tiles, len(queries)
    keys = queries.new_empty((count, len(is_open) // group), dtype=torch.int64)
    grid = triton.cdiv(count, tiles.direct_queries) * (len(is_open) // tiles.rows)
    lowest_keys_kernel[(grid,)](
        *(panels, is_open, queries, formula.weights, keys, count, queries.shape[1], keys.shape[1]),
        *(formula.kind, group, tiles.direct_queries, tiles.rows),
        **UNFUSED,
    )
    return keys


def keys_in_groups(
    card: Card, formula: Formula, panels: Any, is_open: Any, queries: Any, groups: Any, group: int
) -> torch.Tensor:
    """Return the key of every row in each query's `groups`, one group after another."""
    keys = groups.new_empty((len(groups), groups.shape[1] * group))
    keys_in_groups_kernel[(triton.cdiv(keys.numel(), card.tiles.pairs),)](
        *(panels, is_open, queries, formula.weights, groups.contiguous(), keys),
        *(groups.numel(), groups.shape[1], queries.shape[1]),
        *(formula.kind, group, card.tiles.pairs // group),
        **UNFUSED,
    )
    return keys


@triton.jit
def _constant(value: tl.constexpr) -> tl.tensor:
    """A bare number in a kernel is float32."""
    return tl.full((1, 1), value, tl.float64)


@triton.jit
def _column(rows: tl.tensor, queries: tl.tensor, column: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    return tl.load(rows + column * _PANEL).to(tl.float64), tl.load(queries + column)


@triton.jit
def _over_columns(
    rows: tl.tensor,
    queries: tl.tensor,
    weights: tl.tensor,
    columns: tl.tensor,
    zeros: tl.tensor,
    term: tl.constexpr,
) -> tl.tensor:
    total = zeros
    for column in tl.range(columns, loop_unroll_factor=2):
        values, asked = _column(rows, queries, column)
        gaps = values - asked
        if term == "boosted":
            gaps = gaps * _constant(_BOOST)
        weighted = gaps
        if weights is not None:
            weight = tl.load(weights + column)
            weighted = tl.where(weight > 0, gaps, 0) if term == "chebyshev" else gaps * weight
        if term == "manhattan":
            total += tl.abs(weighted)
        elif term == "chebyshev":
            total = tl.where(tl.abs(weighted) > total, tl.abs(weighted), total)
        elif term == "hamming":
            total = tl.where(gaps != 0, total + 1, total)
        else:
            total += weighted * gaps
    return total


@triton.jit
def _euclidean(
    rows: tl.tensor, queries: tl.tensor, weights: tl.tensor, columns: tl.tensor, zeros: tl.tensor
) -> tl.tensor:
    total = _over_columns(rows, queries, weights, columns, zeros, "squares")
    distances, tiny = tl.sqrt(total), total < _constant(_UNDERFLOWING)
    if tl.max(tiny.to(tl.int32)) > 0:
        boosted = tl.sqrt(_over_columns(rows, queries, weights, columns, zeros, "boosted"))
        distances = tl.where(tiny, boosted * _constant(1 / _BOOST), distances)
    return distances


@triton.jit
def _cosine(rows: tl.tensor, queries: tl.tensor, columns: tl.tensor, zeros: tl.tensor) -> tl.tensor:
    products = zeros
    squares, asked_squares = tl.zeros(rows.shape, tl.float64), tl.zeros(queries.shape, tl.float64)
    for column in tl.range(columns, loop_unroll_factor=2):
        values, asked = _column(rows, queries, column)
        products += values * asked
        squares += values * values
        asked_squares += asked * asked
    lengths, asked_lengths = tl.sqrt(squares), tl.sqrt(asked_squares)
    blank = (lengths == 0) | (asked_lengths == 0)
    distances = 1 - products / (lengths * asked_lengths)
    close = (distances < _constant(_CANCELLING)) & ~blank
    if tl.max(close.to(tl.int32)) > 0:
        chords = zeros
        for column in range(columns):
            values, asked = _column(rows, queries, column)
            gaps = values / lengths - asked / asked_lengths
            chords += gaps * gaps
        distances = tl.where(close, chords * 0.5, distances)
    return tl.where(blank, (lengths != asked_lengths).to(tl.float64), tl.minimum(distances, 2.0))


@triton.jit
def _nan_euclidean(
    rows: tl.tensor, queries: tl.tensor, columns: tl.tensor, zeros: tl.tensor
) -> tl.tensor:
    total, shared = zeros, zeros.to(tl.int32)
    for column in range(columns):
        values, asked = _column(rows, queries, column)
        gaps = values - asked
        total = tl.where(gaps == gaps, total + gaps * gaps, total)
        shared += (gaps == gaps).to(tl.int32)
    scaled = total / shared.to(tl.float64) * (zeros + columns)
    return tl.where(shared > 0, tl.sqrt(scaled), _constant(_INFINITY))


@triton.jit
def _keys(
    panels: tl.tensor,
    is_open: tl.tensor,
    queries: tl.tensor,
    weights: tl.tensor,
    columns: tl.tensor,
    numbers: tl.tensor,
    asking: tl.tensor,
    kind: tl.constexpr,
) -> tl.tensor:
    """Measure the rows with these `numbers` from the queries `asking`, which broadcast together."""
    rows = panels + numbers // _PANEL * _PANEL * columns + numbers % _PANEL
    queries += asking * columns
    zeros = tl.zeros((asking.shape[0], numbers.shape[1]), tl.float64)
    if kind == "euclidean":
        distances = _euclidean(rows, queries, weights, columns, zeros)
    elif kind == "cosine":
        distances = _cosine(rows, queries, columns, zeros)
    elif kind == "nan_euclidean":
        distances = _nan_euclidean(rows, queries, columns, zeros)
    else:
        distances = _over_columns(rows, queries, weights, columns, zeros, kind)
        if kind == "hamming":
            distances = distances / (zeros + columns)
    return tl.where(tl.load(is_open + numbers), distances.to(tl.int64, bitcast=True), _ABSENT)


@triton.jit(do_not_specialize=["count", "columns", "groups"])
def lowest_keys_kernel(
    panels: tl.tensor,
    is_open: tl.tensor,
    queries: tl.tensor,
    weights: tl.tensor,
    keys: tl.tensor,
    count: tl.tensor,
    columns: tl.tensor,
    groups: tl.tensor,
    kind: tl.constexpr,
    group: tl.constexpr,
    tile_queries: tl.constexpr,
    tile_rows: tl.constexpr,
) -> None:
    program, query_tiles = tl.program_id(0).to(tl.int64), tl.cdiv(count, tile_queries)
    tile = program // query_tiles
    asking = program % query_tiles * tile_queries + tl.arange(0, tile_queries)[:, None]
    numbers = tile * tile_rows + tl.arange(0, tile_rows)[None, :]
    real = tl.minimum(asking, count - 1)
    measured = _keys(panels, is_open, queries, weights, columns, numbers, real, kind)
    lowest = tl.min(tl.reshape(measured, (tile_queries, tile_rows // group, group)), axis=2)
    places = tile * (tile_rows // group) + tl.arange(0, tile_rows // group)[None, :]
    tl.store(keys + asking * groups + places, lowest, asking < count)


@triton.jit(do_not_specialize=["count", "room", "columns"])
def keys_in_groups_kernel(
    panels: tl.tensor,
    is_open: tl.tensor,
    queries: tl.tensor,
    weights: tl.tensor,
    groups: tl.tensor,
    keys: tl.tensor,
    count: tl.tensor,
    room: tl.tensor,
    columns: tl.tensor,
    kind: tl.constexpr,
    group: tl.constexpr,
    tile_groups: tl.constexpr,
) -> None:
    picks = tl.program_id(0).to(tl.int64) * tile_groups + tl.arange(0, tile_groups)[:, None]
    real, members = tl.minimum(picks, count - 1), tl.arange(0, group)[None, :]
    numbers = tl.load(groups + real) * group + members
    measured = _keys(panels, is_open, queries, weights, columns, numbers, real // room, kind)
    tl.store(keys + picks * group + members, measured, picks < count)

"""Exact distances, with the same float64 operations as `kernels.distances`.

Kernels here are launched without fused multiply-adds. They return *keys*: a distance's bits as an
int64, with all but the sign inverted if it is negative. They order as distances do, and leave room
above infinity for `ABSENT`.

Rows lie in panels of 32, a column at a time, so a warp fetches one column of a group in one load::

    panel 0:  x0 x1 ... x31  y0 y1 ... y31  z0 ...    panel 1:  x32 x33 ...
"""

from typing import NamedTuple, TypeAlias

import torch
import triton
import triton.language as tl
from torch import Tensor

from nearkin.arrays import Matrix, is_sparse
from nearkin.kernels import distances as on_cpu
from nearkin.search.gpu.device import UNFUSED, Device
from nearkin.search.metrics.metric import Metric
from nearkin.search.metrics.registry import METRICS

Tile: TypeAlias = tl.tensor  # a block of values or pointers in a kernel, or just one

ABSENT = 2**63 - 1
PANEL_ROWS = 32  # a warp's threads

# Kernels can read only globals of this type.
_ABSENT = tl.constexpr(ABSENT)
_PANEL = tl.constexpr(PANEL_ROWS)
_UNDERFLOW_LIMIT = tl.constexpr(on_cpu.UNDERFLOW_LIMIT)
_RESCALE = tl.constexpr(on_cpu.RESCALE)
_CANCELLATION_LIMIT = tl.constexpr(on_cpu.CANCELLATION_LIMIT)
_INFINITY = tl.constexpr(float("inf"))


class GpuFormula(NamedTuple):
    kind: str
    weights: Tensor | None

    @classmethod
    def of(cls, metric: Metric, rows: Matrix, device: Device) -> "GpuFormula":
        if metric.spec.gpu is None or is_sparse(rows):
            names = ", ".join(name for name, spec in METRICS.items() if spec.gpu)
            raise ValueError(
                f"A GPU searches dense rows by these metrics: {names}. Use device='cpu' for any "
                "other, and for sparse rows."
            )
        weights = getattr(metric.formula, "weights", None)
        is_plain = weights is None or (weights == 1).all()
        return cls(metric.spec.gpu, None if is_plain else device.fetch(weights, torch.float64))


def distances_of(keys: Tensor) -> Tensor:
    """Return the distances that have these keys. That of `ABSENT` is NaN."""
    return torch.where(keys < 0, keys ^ ABSENT, keys).view(torch.float64)


def lowest_keys(
    device: Device, formula: GpuFormula, panels: Tensor, visible: Tensor, queries: Tensor, size: int
) -> Tensor:
    """Return queries x groups: the key of the nearest visible row in each group of `size`."""
    tiles = device.tiles
    count, columns = queries.shape
    keys = queries.new_empty((count, len(visible) // size), dtype=torch.int64)
    grid = triton.cdiv(count, tiles.exact_queries) * (len(visible) // tiles.rows)
    lowest_keys_kernel[(grid,)](
        *(panels, visible, queries, formula.weights, keys, count, columns, keys.shape[1]),
        *(formula.kind, size, tiles.exact_queries, tiles.rows),
        **UNFUSED,
    )
    return keys


def keys_in_groups(
    device: Device,
    formula: GpuFormula,
    panels: Tensor,
    visible: Tensor,
    queries: Tensor,
    groups: Tensor,
    size: int,
) -> Tensor:
    """Return the key of every row in each query's `groups`, one group after another."""
    keys = groups.new_empty((len(groups), groups.shape[1] * size))
    keys_in_groups_kernel[(triton.cdiv(keys.numel(), device.tiles.pairs),)](
        *(panels, visible, queries, formula.weights, groups.contiguous(), keys),
        *(groups.numel(), groups.shape[1], queries.shape[1]),
        *(formula.kind, size, device.tiles.pairs // size),
        **UNFUSED,
    )
    return keys


@triton.jit
def _constant(value: tl.constexpr) -> Tile:
    """A bare number in a kernel is float32."""
    return tl.full((1, 1), value, tl.float64)


@triton.jit
def _column(rows: Tile, queries: Tile, column: Tile) -> tuple[Tile, Tile]:
    return tl.load(rows + column * _PANEL).to(tl.float64), tl.load(queries + column)


@triton.jit
def _over_columns(
    rows: Tile, queries: Tile, weights: Tile, columns: Tile, zeros: Tile, term: tl.constexpr
) -> Tile:
    total = zeros
    for column in tl.range(columns, loop_unroll_factor=2):
        values, query = _column(rows, queries, column)
        gaps = values - query
        if term == "rescaled":
            gaps = gaps * _constant(_RESCALE)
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
def _euclidean(rows: Tile, queries: Tile, weights: Tile, columns: Tile, zeros: Tile) -> Tile:
    total = _over_columns(rows, queries, weights, columns, zeros, "squares")
    distances, tiny = tl.sqrt(total), total < _constant(_UNDERFLOW_LIMIT)
    if tl.max(tiny.to(tl.int32)) > 0:
        rescaled = tl.sqrt(_over_columns(rows, queries, weights, columns, zeros, "rescaled"))
        distances = tl.where(tiny, rescaled * _constant(1 / _RESCALE), distances)
    return distances


@triton.jit
def _cosine(rows: Tile, queries: Tile, columns: Tile, zeros: Tile) -> Tile:
    products = zeros
    squares, query_squares = tl.zeros(rows.shape, tl.float64), tl.zeros(queries.shape, tl.float64)
    for column in tl.range(columns, loop_unroll_factor=2):
        values, query = _column(rows, queries, column)
        products += values * query
        squares += values * values
        query_squares += query * query
    lengths, query_lengths = tl.sqrt(squares), tl.sqrt(query_squares)
    blank = (lengths == 0) | (query_lengths == 0)
    distances = 1 - products / (lengths * query_lengths)
    close = (distances < _constant(_CANCELLATION_LIMIT)) & ~blank
    if tl.max(close.to(tl.int32)) > 0:
        chords = zeros
        for column in range(columns):
            values, query = _column(rows, queries, column)
            gaps = values / lengths - query / query_lengths
            chords += gaps * gaps
        distances = tl.where(close, chords * 0.5, distances)
    return tl.where(blank, (lengths != query_lengths).to(tl.float64), tl.minimum(distances, 2.0))


@triton.jit
def _inner_product(rows: Tile, queries: Tile, columns: Tile, zeros: Tile) -> Tile:
    """Subtracting each term rounds as negating their sum does, and never gives -0.0."""
    total = zeros
    for column in tl.range(columns, loop_unroll_factor=2):
        values, query = _column(rows, queries, column)
        total -= values * query
    return total


@triton.jit
def _nan_euclidean(rows: Tile, queries: Tile, columns: Tile, zeros: Tile) -> Tile:
    total, shared = zeros, zeros.to(tl.int32)
    for column in range(columns):
        values, query = _column(rows, queries, column)
        gaps = values - query
        total = tl.where(gaps == gaps, total + gaps * gaps, total)
        shared += (gaps == gaps).to(tl.int32)
    scaled = total / shared.to(tl.float64) * (zeros + columns)
    return tl.where(shared > 0, tl.sqrt(scaled), _constant(_INFINITY))


@triton.jit
def _keys(
    panels: Tile,
    visible: Tile,
    queries: Tile,
    weights: Tile,
    columns: Tile,
    numbers: Tile,
    query_ids: Tile,
    kind: tl.constexpr,
) -> Tile:
    """Return the keys of the rows `numbers` for the queries `query_ids`; the two broadcast."""
    rows = panels + numbers // _PANEL * _PANEL * columns + numbers % _PANEL
    queries += query_ids * columns
    zeros = tl.zeros((query_ids.shape[0], numbers.shape[1]), tl.float64)
    if kind == "euclidean":
        distances = _euclidean(rows, queries, weights, columns, zeros)
    elif kind == "cosine":
        distances = _cosine(rows, queries, columns, zeros)
    elif kind == "inner_product":
        distances = _inner_product(rows, queries, columns, zeros)
    elif kind == "nan_euclidean":
        distances = _nan_euclidean(rows, queries, columns, zeros)
    else:
        distances = _over_columns(rows, queries, weights, columns, zeros, kind)
        if kind == "hamming":
            distances = distances / (zeros + columns)
    keys = distances.to(tl.int64, bitcast=True)
    if kind == "inner_product":
        keys = tl.where(keys < 0, keys ^ _ABSENT, keys)
    return tl.where(tl.load(visible + numbers), keys, _ABSENT)


@triton.jit(do_not_specialize=["count", "columns", "groups"])
def lowest_keys_kernel(
    panels: Tile,
    visible: Tile,
    queries: Tile,
    weights: Tile,
    keys: Tile,
    count: Tile,
    columns: Tile,
    groups: Tile,
    kind: tl.constexpr,
    group: tl.constexpr,
    tile_queries: tl.constexpr,
    tile_rows: tl.constexpr,
) -> None:
    program, query_tiles = tl.program_id(0).to(tl.int64), tl.cdiv(count, tile_queries)
    tile = program // query_tiles
    query_ids = program % query_tiles * tile_queries + tl.arange(0, tile_queries)[:, None]
    numbers = tile * tile_rows + tl.arange(0, tile_rows)[None, :]
    real = tl.minimum(query_ids, count - 1)
    exact = _keys(panels, visible, queries, weights, columns, numbers, real, kind)
    lowest = tl.min(tl.reshape(exact, (tile_queries, tile_rows // group, group)), axis=2)
    places = tile * (tile_rows // group) + tl.arange(0, tile_rows // group)[None, :]
    tl.store(keys + query_ids * groups + places, lowest, query_ids < count)


@triton.jit(do_not_specialize=["count", "per_query", "columns"])
def keys_in_groups_kernel(
    panels: Tile,
    visible: Tile,
    queries: Tile,
    weights: Tile,
    groups: Tile,
    keys: Tile,
    count: Tile,
    per_query: Tile,
    columns: Tile,
    kind: tl.constexpr,
    group: tl.constexpr,
    tile_groups: tl.constexpr,
) -> None:
    picks = tl.program_id(0).to(tl.int64) * tile_groups + tl.arange(0, tile_groups)[:, None]
    real, members = tl.minimum(picks, count - 1), tl.arange(0, group)[None, :]
    numbers = tl.load(groups + real) * group + members
    exact = _keys(panels, visible, queries, weights, columns, numbers, real // per_query, kind)
    tl.store(keys + picks * group + members, exact, picks < count)

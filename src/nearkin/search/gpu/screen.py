"""The first pass on tensor cores: a matrix product whose tiles never leave the registers.

Each tile is reduced at once to the lowest score of each group. That takes no branch and no atomic
operation, so the loop is fetched ahead as a plain product's is.
"""

from typing import Any

import torch
import triton
import triton.language as tl

from nearkin.search.gpu.card import UNFUSED, Card
from nearkin.search.gpu.halves import STEP, WHOLE_WIDTH

_RUN = 16  # tiles of rows for each program, over which its queries stay in shared memory


def lowest_scores(card: Card, halves: Any, starts: Any, queries: Any, group: int) -> torch.Tensor:
    """Return queries x groups: the lowest `start - X.Q` in each group."""
    tiles, (count, width) = card.tiles, queries.shape
    scores = starts.new_empty((count, len(starts) // group))
    step = width if width <= WHOLE_WIDTH else STEP
    row_tiles = len(starts) // tiles.screen_rows
    grid = triton.cdiv(count, tiles.screen_queries) * triton.cdiv(row_tiles, _RUN)
    lowest_scores_kernel[(grid,)](
        *(halves, starts, queries, scores, count, row_tiles, _RUN),
        *(width, step, group, tiles.screen_queries, tiles.screen_rows),
        num_warps=tiles.screen_warps,
        num_stages=tiles.screen_stages,
        **UNFUSED,
    )
    return scores


@triton.jit(do_not_specialize=["count", "row_tiles", "run"])
def lowest_scores_kernel(
    halves: tl.tensor,
    starts: tl.tensor,
    queries: tl.tensor,
    scores: tl.tensor,
    count: tl.tensor,
    row_tiles: tl.tensor,
    run: tl.tensor,
    width: tl.constexpr,
    step: tl.constexpr,
    group: tl.constexpr,
    tile_queries: tl.constexpr,
    tile_rows: tl.constexpr,
) -> None:
    # Programs that run together differ in their queries, and so share rows through the cache.
    program, query_tiles = tl.program_id(0), tl.cdiv(count, tile_queries)
    asking = (program % query_tiles * tile_queries + tl.arange(0, tile_queries))[:, None]
    first, axes, members = program // query_tiles * run, tl.arange(0, step), tl.arange(0, tile_rows)
    own = queries + tl.minimum(asking, count - 1).to(tl.int64) * width + axes[None, :]
    groups: tl.constexpr = tile_rows // group
    lines = scores + asking.to(tl.int64) * row_tiles * groups + tl.arange(0, groups)[None, :]
    within_tile = members[None, :] * width + axes[:, None]
    if step == width:
        kept = tl.load(own)
    for tile in range(first, tl.minimum(first + run, row_tiles)):
        rows = halves + tl.cast(tile, tl.int64) * (tile_rows * width) + within_tile
        if step == width:
            products = tl.dot(kept, tl.load(rows))
        else:
            products = tl.zeros((tile_queries, tile_rows), tl.float32)
            for axis in range(0, width, step):
                products = tl.dot(tl.load(own + axis), tl.load(rows + axis), products)
        tile_scores = tl.load(starts + tile * tile_rows + members)[None, :] - products
        lowest = tl.min(tl.reshape(tile_scores, (tile_queries, groups, group)), axis=2)
        tl.store(lines + tile * groups, lowest, asking < count)

"""The coarse scan, on tensor cores: a matrix product whose tiles never leave the registers.

Each tile is reduced at once to the lowest score of each group. That takes no branch and no atomic
operation, so the loop is fetched ahead as a plain product's is.
"""

import triton
import triton.language as tl
from torch import Tensor

from nearkin.search.gpu.device import UNFUSED, Device
from nearkin.search.gpu.half_precision import STEP, WHOLE_WIDTH

_RUN = 16  # tiles of rows for each program, over which its queries stay in shared memory


def lowest_scores(
    device: Device, halves: Tensor, biases: Tensor, queries: Tensor, group: int
) -> Tensor:
    """Return queries x groups: the lowest `bias - X.Q` in each group."""
    tiles = device.tiles
    count, width = queries.shape
    scores = biases.new_empty((count, len(biases) // group))
    step = width if width <= WHOLE_WIDTH else STEP
    row_tiles = len(biases) // tiles.coarse_rows
    grid = triton.cdiv(count, tiles.coarse_queries) * triton.cdiv(row_tiles, _RUN)
    lowest_scores_kernel[(grid,)](
        *(halves, biases, queries, scores, count, row_tiles, _RUN),
        *(width, step, group, tiles.coarse_queries, tiles.coarse_rows),
        num_warps=tiles.coarse_warps,
        num_stages=tiles.coarse_stages,
        **UNFUSED,
    )
    return scores


@triton.jit(do_not_specialize=["count", "row_tiles", "run"])
def lowest_scores_kernel(
    halves: tl.tensor,
    biases: tl.tensor,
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
    query_ids = (program % query_tiles * tile_queries + tl.arange(0, tile_queries))[:, None]
    first = program // query_tiles * run
    axes, members = tl.arange(0, step), tl.arange(0, tile_rows)
    own = queries + tl.minimum(query_ids, count - 1).to(tl.int64) * width + axes[None, :]
    groups: tl.constexpr = tile_rows // group
    outputs = scores + query_ids.to(tl.int64) * row_tiles * groups + tl.arange(0, groups)[None, :]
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
        tile_scores = tl.load(biases + tile * tile_rows + members)[None, :] - products
        lowest = tl.min(tl.reshape(tile_scores, (tile_queries, groups, group)), axis=2)
        tl.store(outputs + tile * groups, lowest, query_ids < count)

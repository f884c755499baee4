"""Ask every stored row for its neighbours, and filter each pair of rows only once.

Rows are asked in the order of their slots, a *wave* at a time. A wave is shown only itself and the
rows after it. What it finds near one of those, it passes on to that row (`kernels/inheritance.py`),
whose own search then starts from there.

A row inherits only its few nearest. They are enough if its final reach falls short of the farthest
of them, as nothing that was left out is nearer than that. Any other row is left to be asked in the
ordinary way, as happens among masses of ties.
"""

from functools import partial

import numpy as np

from nearkin.arrays import Integers, Mask
from nearkin.kernels.arguments import Results
from nearkin.kernels.cascade_scan import ENDLESS
from nearkin.kernels.inheritance import CLOSED, NO_ENTRY, SLOT_BITS, Inheritance
from nearkin.parallel import block_slices, run_tasks
from nearkin.search.cpu.cascade import CascadeEngine
from nearkin.search.cpu.engine import Task
from nearkin.search.query import Query

_MOST_K = 64  # passing a query on takes time in proportion to k
_MOST_LEFT = 0.25  # of a wave's rows; if more must be asked again, so are all that follow


def pays(engine: CascadeEngine, k: int) -> bool:
    """Half of the filtering is saved, and the rest of a query's cost about doubles.

    Lists would skip in one direction only, so an engine that has them is asked as usual. So is one
    without 16-bit codes, since rows inherit their distances.
    """
    filtering = engine.filtering_cost(k)
    added = engine.cost(k) - filtering + engine.costs.passing_on(_entries(k))
    is_whole = len(engine.lists.centres) == 1 and not engine.storage.masked
    return is_whole and engine.sum is None and k <= _MOST_K and filtering / 2 > added


def _entries(k: int) -> int:
    """The spare ones let a row's reach fall short of the last, though its bounds are not sharp."""
    return k + 4 + k // 4


def join_with_itself(engine: CascadeEngine, results: Results, threads: int) -> Integers:
    """Write each position's neighbours at its row number, and return the row numbers left out."""
    storage, lists, k = engine.storage, engine.lists, results.rows.shape[1]
    count, width = len(storage.rows), lists.members.shape[1]
    positions, table = lists.members.ravel()[:count], storage.table()
    heirs = Inheritance(
        np.full((count, _entries(k)), NO_ENTRY),
        np.where(lists.members < 0, CLOSED, ENDLESS).astype(np.float32),
        np.full(lists.panels.shape[1], ENDLESS, np.float32),
    )
    cancelled = np.zeros(1, np.uint8)

    def ask(own: slice, first_panel: int) -> Mask:
        rows = storage.rows[positions[own]].astype(np.int64)
        task = Task(Query(table, k, selection=positions[own]), results, rows, cancelled=cancelled)
        own_heirs = heirs._replace(first_slot=own.start, first_panel=first_panel)
        scan = engine.bind_scan(engine.make_batch(task, engine.metric), task.share, own_heirs)
        scan.run()
        highest, reaches = heirs.entries[own].max(axis=1), scan.work.reaches
        is_enough = reaches + engine.fine.rounding + 1 < np.sqrt(highest >> SLOT_BITS)
        return (reaches >= 0) & (is_enough | (highest == NO_ENTRY))

    answered = np.zeros(count, bool)
    wave_size = max(engine.queries_per_task(k) * threads // width, 1) * width
    for wave in block_slices(count, wave_size):
        panels = slice(wave.start // width, -(-wave.stop // width))
        heirs.reaches[panels] = heirs.panel_reaches[panels] = CLOSED
        blocks = block_slices(wave.stop - wave.start, -(-wave_size // threads))
        tasks = [slice(wave.start + each.start, wave.start + each.stop) for each in blocks]
        work, brief = partial(ask, first_panel=panels.start), engine.is_brief(wave_size)
        answered[wave] = np.concatenate(run_tasks(work, tasks, threads, cancelled, brief=brief))
        if answered[wave].mean() < 1 - _MOST_LEFT:
            break
    return storage.rows[positions[~answered]]

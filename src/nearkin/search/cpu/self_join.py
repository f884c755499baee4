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
from nearkin.kernels.inheritance import CLOSED, NO_ENTRY, Inheritance
from nearkin.kernels.products import POSITION_BITS
from nearkin.parallel import block_slices, run_tasks
from nearkin.search.cpu.cascade import CascadeEngine
from nearkin.search.cpu.engine import Task
from nearkin.search.query import Query

_MOST_K = 64  # passing a query on takes time in proportion to k
_ENDLESS = 2.0**17
_LEAST_FILTERING = 3  # times the rest of a query's cost, which about doubles


def pays(engine: CascadeEngine, k: int) -> bool:
    """Lists would skip in one direction only, so an engine that has them is asked as usual."""
    filtering = engine.filtering_cost(k)
    is_whole = len(engine.lists.centres) == 1 and not engine.storage.masked
    return is_whole and k <= _MOST_K and filtering > _LEAST_FILTERING * (engine.cost(k) - filtering)


def join_with_itself(engine: CascadeEngine, results: Results, threads: int) -> Integers:
    """Write each position's neighbours at its row number, and return the row numbers left out."""
    storage, lists, k = engine.storage, engine.lists, results.rows.shape[1]
    count, width = len(storage.rows), lists.members.shape[1]
    positions, table = lists.members.ravel()[:count], storage.table()
    heirs = Inheritance(
        np.full((count, k + 4 + k // 4), NO_ENTRY),
        np.where(lists.members < 0, CLOSED, _ENDLESS).astype(np.float32),
        np.full(lists.panels.shape[1], _ENDLESS, np.float32),
    )
    cancelled = np.zeros(1, np.uint8)

    def ask(own: slice, first_panel: int) -> Mask:
        rows = storage.rows[positions[own]].astype(np.int64)
        task = Task(Query(table, k, selection=positions[own]), results, rows, cancelled=cancelled)
        own_heirs = heirs._replace(first_slot=own.start, first_panel=first_panel)
        scan = engine.bind_scan(engine.make_batch(task, engine.metric), task.share, own_heirs)
        scan.run()
        highest, reaches = heirs.entries[own].max(axis=1), scan.work.reaches
        is_enough = reaches + engine.fine.rounding + 1 < np.sqrt(highest >> POSITION_BITS)
        return (reaches >= 0) & (is_enough | (highest == NO_ENTRY))

    answered = []
    wave_size = max(engine.queries_per_task(k) * threads // width, 1) * width
    for wave in block_slices(count, wave_size):
        panels = slice(wave.start // width, -(-wave.stop // width))
        heirs.reaches[panels] = heirs.panel_reaches[panels] = CLOSED
        blocks = block_slices(wave.stop - wave.start, -(-wave_size // threads))
        tasks = [slice(wave.start + each.start, wave.start + each.stop) for each in blocks]
        brief = engine.is_brief(wave_size)
        answered += run_tasks(
            partial(ask, first_panel=panels.start), tasks, threads, cancelled, brief=brief
        )
    return storage.rows[positions[~np.concatenate(answered)]]

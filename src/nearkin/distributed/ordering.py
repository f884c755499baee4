"""Give the rows of shuffled collections one order, which every pass over them sees.

Rows are numbered, and paired with their targets, by position. But Dask's default shuffles, behind
`set_index`, `sort_values`, `merge` and the like, leave a partition's rows in order of arrival,
which differs from run to run. Dask also optimizes each selection of columns into a shuffle of its
own. So features and labels that come from one frame could be read in two orders.
"""

import warnings
from typing import Any
from uuid import uuid4

import dask
import dask.array as da
import dask.dataframe as dd
from dask.array.utils import meta_from_array
from dask.dataframe.utils import make_meta
from dask.utils import key_split

from nearkin.distributed.tasks import keep, task

# Dask tells which operations a graph holds only through the names of its tasks.
_SHUFFLES = ("shuffle", "hashjoin")
_REORDERINGS = (*_SHUFFLES, "merge", "join")
_BY_ARRIVAL = {"zpartd", "shuffle-barrier"}  # the disk shuffle, and the peer-to-peer one


def in_fixed_order(*given: Any) -> list[Any]:
    """Return collections with the same rows, in an order that they share and that does not change.

    A frame is planned with the task shuffle, whose order is the same on every run, even after a
    worker is lost. Where the shuffle is already chosen, as in an array, it is run once for all the
    collections, and its result is held. Anything with no shuffle behind it is returned as it is.
    """
    keys = [_task_keys(each) for each in given]
    if not any(_matching(own, _REORDERINGS) for own in keys):
        return list(given)
    _warn_unless_shuffled_together(keys)
    with dask.config.set({"dataframe.shuffle.method": "tasks"}):
        parts = [_parts(each, optimize=len(given) == 1) for each in given]
    if any(_has_order_of_arrival(_task_keys(own[0])) for own in parts if own):
        held = iter(keep([_under_new_keys(part) for own in parts for part in own]))
        parts = [[next(held) for _ in own] for own in parts]
    return [_from_parts(own, like) for own, like in zip(parts, given, strict=True)]


def _is_frame(given: Any) -> bool:
    return isinstance(given, dd.DataFrame | dd.Series)


def _parts(given: Any, *, optimize: bool) -> list[Any]:
    """Return a frame's partitions, or an array whole. Unoptimized frames share their shuffles."""
    if _is_frame(given):
        return given.to_delayed(optimize_graph=optimize)
    return [given] if isinstance(given, da.Array) else []


def _under_new_keys(part: Any) -> Any:
    """Rename a part's tasks, or a cluster could serve X from an earlier run of the shuffle."""
    if isinstance(part, da.Array):
        return part.map_blocks(_identity, name=f"held-{uuid4().hex}", meta=meta_from_array(part))
    return task(_identity, part)


def _identity(value: Any) -> Any:
    return value


def _from_parts(parts: list[Any], like: Any) -> Any:
    """Undo `_parts`. A frame becomes a finished graph, which Dask cannot plan in another way."""
    if not _is_frame(like):
        return parts[0] if parts else like
    graph: dict[Any, Any] = {}
    for part in parts:
        if part.key not in graph:  # partitions usually share one graph
            graph.update(part.__dask_graph__())
    divisions = (None,) * (len(parts) + 1)
    return dd.from_graph(graph, make_meta(like), divisions, [part.key for part in parts], "ordered")


def _task_keys(given: Any) -> set[Any]:
    return set(given.__dask_graph__()) if dask.is_dask_collection(given) else set()


def _matching(keys: set[Any], words: tuple[str, ...]) -> set[Any]:
    return {key for key in keys if any(word in key_split(key) for word in words)}


def _has_order_of_arrival(keys: set[Any]) -> bool:
    return any(key_split(key) in _BY_ARRIVAL for key in keys)


def _warn_unless_shuffled_together(keys: list[set[Any]]) -> None:
    if any(map(_has_order_of_arrival, keys)) and not _matching(set.intersection(*keys), _SHUFFLES):
        warnings.warn(
            "X and y are paired by position, but do not come from the same Dask shuffle, which "
            "leaves rows with equal keys in any order. Pass one frame and the name of its target "
            "column, or call persist() on the shuffled frame before taking X and y from it.",
            stacklevel=5,
        )

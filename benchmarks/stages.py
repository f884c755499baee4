"""What each optional stage of a search gains, by taking it away. Building is included."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from typing import Any
from unittest import mock

import numpy as np

from benchmarks.datasets import CASES, normal, split, surface
from benchmarks.limits import best_of_turns, engine_of
from benchmarks.measuring import oracle, print_header, print_row, seconds
from nearkin import Index
from nearkin.search.cpu import cascade_trial, planner, self_join, tree
from nearkin.search.cpu.cascade import CascadeEngine

Patch = Callable[[], AbstractContextManager[Any]]

_WITHOUT: dict[str, Patch] = {
    "Bytes": lambda: mock.patch.object(planner, "_MOST_MEMORY", 0),
    "Axes and lists": lambda: mock.patch.object(cascade_trial, "_TRIAL_SHARE", 0),
    "Each pair once": lambda: mock.patch.object(self_join, "pays", return_value=False),
    "Packets": lambda: mock.patch.object(tree, "LEAST_FOR_PACKETS", np.inf),
}


def _cases() -> Iterator[tuple[str, str, np.ndarray, np.ndarray | None, int]]:
    for name in "normal 32", "words":
        yield "Bytes", name, *CASES[name](), 10
    tails = np.random.default_rng(0).standard_t(3, (55_000, 384)).astype(np.float32)
    yield "Bytes", "heavy tails, 50,000 x 384", *split(tails, 5_000), 10
    for name in sorted(CASES.keys() & {"SIFT", "Fashion-MNIST"}):
        yield "Axes and lists", name, *CASES[name](), 10
    blobs = normal(110_000, 96, np.float32)
    blobs += 3 * normal(200, 96, np.float32, seed=1)[np.arange(len(blobs)) % 200]
    yield "Axes and lists", "200 clusters, 100,000 x 96", *split(blobs, 10_000), 10
    yield "Axes and lists", "normal 32", *CASES["normal 32"](), 10
    yield "Each pair once", "normal 100,000 x 128", normal(100_000, 128, np.float32), None, 10
    for name in "normal 3", "cities":
        yield "Packets", name, *CASES[name](), 10
    scan = surface()
    yield "Packets", "surface in its own order, k = 1", scan[::2].copy(), scan[1::2].copy(), 1


def _describe(index: Index) -> str:
    engine = engine_of(index)
    if not isinstance(engine, CascadeEngine):
        return engine.name
    lists, axes = engine.lists.centres.shape
    return f"{axes} {'principal ' * (engine.projection is not None)}axes" + f", {lists} lists" * (
        lists > 1
    )


def main() -> None:
    print_header("Stage", "Data", "Chosen", "With", "Without", "Gain")
    for stage, name, X, Q, k in _cases():

        def search() -> np.ndarray:
            return Index(X).query(Q, k).indices

        def search_without() -> np.ndarray:
            with _WITHOUT[stage]():
                return search()

        found = search()
        np.testing.assert_array_equal(found, search_without())
        expected = oracle(X, X[:20], k + 1)[:, 1:] if Q is None else oracle(X, Q[:20], k)
        np.testing.assert_array_equal(found[:20], expected)
        chosen, without = best_of_turns(search, search_without, rounds=3 if Q is None else 6)
        gain = f"{without / chosen:.2f}"
        print_row(stage, name, _describe(Index(X)), seconds(chosen), seconds(without), gain)

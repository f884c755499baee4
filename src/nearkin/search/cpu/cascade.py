"""The cascade engine, for metrics whose reduced distance is a sum of squares.

Each stage is a lower bound that is dearer and sharper than the last, and sees only what that left:

1. k-means lists, and rings within each, by the triangle inequality (`kernels/byte_bounds.py`).
2. Dot products of bytes, on all the axes or on the principal ones (`projection.py`).
3. The distance between 16-bit codes (`kernels/cascade_scan.py`).
4. The exact formula.

`cascade_trial.py` decides whether the data repays lists and principal axes. A query that the codes
cannot serve is handed to a flat scan, as in the quantized engine.
"""

import itertools
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np

from nearkin.arrays import Array, Integers
from nearkin.kernels import byte_filter, cascade_scan
from nearkin.kernels.arguments import Batch, RowShare
from nearkin.kernels.byte_bounds import Filtering, empty_filtering
from nearkin.kernels.byte_codes import ByteFormat, ByteLists
from nearkin.kernels.cascade_scan import GIVEN_UP, FineRows, Measuring
from nearkin.kernels.inheritance import NO_INHERITANCE, Inheritance
from nearkin.kernels.quantized_scan import TILE_QUERIES
from nearkin.kernels.quantizer import ScalarQuantizer, encode
from nearkin.kernels.registry import processor
from nearkin.search.cpu.byte_lists import build_lists, list_radii, sort_into_rings
from nearkin.search.cpu.cascade_trial import Stages
from nearkin.search.cpu.cost_model import USUAL_K
from nearkin.search.cpu.encoding import empty_codes, encode_points
from nearkin.search.cpu.engine import Engine, Task
from nearkin.search.cpu.flat import scan_without_panels
from nearkin.search.cpu.projection import Projection
from nearkin.search.metrics.metric import Metric
from nearkin.search.query import Query
from nearkin.search.storage import DenseStorage, Storage


class Profile(NamedTuple):
    """What a trial's queries took, on average."""

    k: int = USUAL_K
    share: float = 1.0  # of the rows, that were filtered
    passing: float = 8.0  # rows measured for each neighbour
    waste: float = 0.0  # nanoseconds on near-ties


class Scan(NamedTuple):
    run: Callable[[], Array | None]  # answers the queries that the codes serve; returns the rest
    work: Filtering
    asked: Measuring


class CascadeEngine(Engine):
    name = "cascade"
    most_queries = 480
    least_round = 8192  # so that a task's queries come from few lists

    def __init__(
        self,
        storage: Storage,
        metric: Metric,
        fine: FineRows,
        projection: Projection | None,
        lists: ByteLists,
    ) -> None:
        super().__init__(storage, metric)
        self.fine = fine._replace(projection_error=projection.error if projection else 0.0)
        self.projection = projection
        self.lists = lists
        self.radii = list_radii(lists)
        self.profile = Profile()

    @classmethod
    def build(
        cls, storage: Storage, metric: Metric, fine: FineRows, stages: Stages, threads: int
    ) -> Self:
        """Build the first stages on the stored rows' 16-bit codes."""
        projection, centres = stages
        points = fine.codes if projection is None else projection.apply(fine.codes, threads)
        return cls(storage, metric, fine, projection, build_lists(points, centres, threads))

    def bind(self, batch: Batch, share: RowShare) -> Callable[[], None]:
        scan = self.bind_scan(batch, share).run

        def search() -> None:
            given_up = scan()
            if given_up is not None and not batch.cancelled[0]:
                own = batch if share.parts == 1 else self._hiding_other_shares(batch, share)
                scan_without_panels(self, own, given_up, 0, len(self.storage.rows))

        return search

    def bind_scan(self, batch: Batch, share: RowShare, heirs: Inheritance = NO_INHERITANCE) -> Scan:
        fine, lists, found = self.fine, self.lists, batch.candidates
        count, reduced = len(batch.queries.points), self.metric.bounds.reduced
        encoded = empty_codes(count, fine.quantizer, np.int16, max(TILE_QUERIES - count, 0))
        steps: list[Callable[[], Any]] = []
        steps.append(encode.bind(batch.queries.points, fine.quantizer, reduced, encoded))
        points = encoded.codes[:count]
        if self.projection is not None:
            points = np.empty((count, lists.centres.shape[1]), np.int16)
            steps.append(self.projection.bind(encoded.codes, points))
        work = empty_filtering(lists, points, heirs, found.k, batch.cancelled)
        most_refined = self.costs.most_refined(len(fine.codes) // share.parts, found.k)
        asked = Measuring(
            encoded,
            work.reaches,
            np.empty(len(work.queue), np.int64),
            np.empty(count, np.int64),
            most_refined,
        )
        measure = cascade_scan.measure_survivors.bind(
            found, batch.refiner, fine, asked, lists.members, heirs, work.queue
        )
        filter_tile = byte_filter.filter_tile.bind(lists, work)
        filter_list = byte_filter.filter_list.bind(lists, work, filter_tile, measure)
        probing = cascade_scan.empty_probing(count, self.radii)
        scan_lists = cascade_scan.scan_lists.bind(
            batch, fine, asked, lists, work, probing, measure, filter_list, share
        )

        def run() -> Array | None:
            for step in steps:
                step()
            return np.flatnonzero(work.reaches == GIVEN_UP) if scan_lists() else None

        return Scan(run, work, asked)

    def filtering_cost(self, k: int) -> float:
        """Guess the nanoseconds of a query that go on the bytes."""
        share = min(self.profile.share * (k / self.profile.k) ** 0.2, 1)
        return share * self.costs.rows * self.costs.filtering(self.lists.centres.shape[1])

    def estimate_cost(self, k: int) -> float:
        tried_k, _, passing, waste = self.profile
        count, axes = self.lists.centres.shape
        cost = self.costs.cascade_query(k, self.filtering_cost(k), passing * (tried_k / k) ** 0.3)
        cost += 0 if self.projection is None else self.costs.projecting(axes)
        return (
            cost
            + self.costs.probing(count, axes, self.profile.share)
            + waste * (k / tried_k) ** 0.8
        )

    def measure_waste(self, trial: Task) -> None:
        """Find out, while building, how much each stage leaves of this data."""
        batch, count, k = self.make_batch(trial, self.metric), trial.query.size, trial.query.k
        scan = self.bind_scan(batch, trial.share)
        waste = self.costs.waste(batch.candidates.states["refined"], k, scan.run())
        share = int(scan.work.scanned[0]) / len(self.lists.members) / count
        self.profile = Profile(k, share, float(scan.asked.measured.mean()) / k, waste)

    def best_order(self, query: Query) -> Integers | None:
        """Put the queries of a list together, so that they fill tiles and share rows in cache."""
        if len(self.lists.centres) == 1 or query.size <= self.queries_per_task(query.k):
            return None

        def points_of(block: slice) -> Array:
            return self.metric.transform(DenseStorage.as_queries(query.take(block).values())[0])

        codes = encode_points(points_of, query.size, self.fine.quantizer, query.threads).codes
        points = codes if self.projection is None else self.projection.apply(codes, query.threads)
        order, _ = sort_into_rings(points, self.lists.centres, query.threads)
        return order.astype(np.int32)

    def to_arrays(self) -> dict[str, Any]:
        return {
            "fine": self.fine._asdict() | {"quantizer": self.fine.quantizer._asdict()},
            "projection": self.projection and (self.projection.directions, self.projection.scale),
            "lists": self.lists._asdict() | {"format": tuple(self.lists.format)},
            "profile": tuple(self.profile),
        }

    @classmethod
    def from_arrays(cls, arrays: dict[str, Any], storage: Storage, metric: Metric) -> Self:
        """Bytes suit one kind of processor. On another, they are laid out again."""
        quantizer = ScalarQuantizer(**arrays["fine"]["quantizer"])
        fine = FineRows(**arrays["fine"] | {"quantizer": quantizer})
        projection = arrays["projection"] and Projection.of(*arrays["projection"])
        lists = ByteLists(**arrays["lists"] | {"format": ByteFormat(*arrays["lists"]["format"])})
        own = ByteFormat.of(processor(), lists.centres.shape[1]), processor().byte_panel_rows
        if (lists.format, lists.members.shape[1]) == own:
            engine = cls(storage, metric, fine, projection, lists)
        else:
            engine = cls.build(storage, metric, fine, Stages(projection, lists.centres), threads=1)
        engine.profile = Profile(*arrays["profile"])
        return engine

    def _hiding_other_shares(self, batch: Batch, share: RowShare) -> Batch:
        rows, starts = np.full(len(self.storage.rows) + 1, -1, np.int32), self.lists.starts.tolist()
        for start, stop in itertools.pairwise(starts):
            first, last = share.of(stop - start)
            own = self.lists.members[start + first : start + last]
            rows[own] = self.storage.rows[own]  # padding, as -1, fills the spare place
        return batch._replace(candidates=batch.candidates._replace(rows=rows[:-1], masked=True))

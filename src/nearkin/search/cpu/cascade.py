"""The cascade engine, for metrics whose reduced distance is a sum of squares or of products.

Each stage is a lower bound that is dearer and sharper than the last, and sees only what that left:

1. k-means lists, and rings within each, by the triangle inequality (`kernels/byte_bounds.py`).
2. Dot products of bytes, on all the axes or on the principal ones (`projection.py`).
3. The distance between 16-bit codes (`kernels/cascade_scan.py`). Narrow rows and inner products
   are measured on the stored values instead (`kernels/cascade_stored.py`), and keep no such codes.
4. The exact formula.

`cascade_trial.py` decides whether the data repays lists and principal axes. A query that the codes
cannot serve is handed to a flat scan, as in the quantized engine.
"""

import itertools
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np

from nearkin.arrays import Array, Floats, Integers, aligned_empty
from nearkin.kernels import byte_filter, cascade_scan, cascade_stored
from nearkin.kernels.arguments import Batch, RowShare
from nearkin.kernels.byte_bounds import Filtering, empty_filtering
from nearkin.kernels.byte_codes import ByteLists
from nearkin.kernels.cascade_scan import GIVEN_UP, FineRows, Measuring
from nearkin.kernels.exact import VALUES_AT_ONCE
from nearkin.kernels.inheritance import NO_INHERITANCE, Inheritance
from nearkin.kernels.quantized_scan import TILE_QUERIES
from nearkin.kernels.quantizer import AXES_AT_ONCE, Encoded, encode, encode_directions
from nearkin.kernels.reduced_distances import NegatedProduct, SumOfSquares
from nearkin.kernels.runtime.blocks import BoundKernel
from nearkin.search import saved
from nearkin.search.cpu.byte_lists import (
    build_lists,
    build_product_list,
    list_radii,
    read_lists,
    sort_into_rings,
)
from nearkin.search.cpu.cascade_trial import Stages
from nearkin.search.cpu.cost_model import USUAL_K
from nearkin.search.cpu.encoding import check_codes_fit, empty_codes, encode_points, read_quantizer
from nearkin.search.cpu.engine import RefiningEngine, Task
from nearkin.search.cpu.flat import scan_without_panels
from nearkin.search.cpu.projection import Projection
from nearkin.search.metrics.metric import Metric
from nearkin.search.metrics.transforms import Normalizing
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


def stored_sum(metric: Metric, dtype: np.dtype[Any]) -> Any:
    """Return how survivors are measured on rows of `dtype`, or None if that takes 16-bit codes."""
    transform = metric.transform
    if isinstance(metric.bounds.reduced, NegatedProduct):
        return cascade_stored.Products()
    if dtype.itemsize < 4 and transform.is_identity:
        return cascade_stored.Squares()
    if dtype.itemsize < 4 and isinstance(transform, Normalizing) and not transform.centred:
        return cascade_stored.Chords()
    return None


class CascadeEngine(RefiningEngine):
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
        self.sum = stored_sum(metric, storage.dtype)
        if self.sum is not None:
            fine = fine._replace(codes=fine.codes[:0].copy(), errors=fine.errors[:0].copy())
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
        if isinstance(metric.bounds.reduced, NegatedProduct):
            lists = build_product_list(fine.codes, fine.errors > np.float64(fine.rounding), threads)
            return cls(storage, metric, fine, None, lists)
        projection, centres = stages
        points = fine.codes if projection is None else projection.apply(fine.codes, threads)
        return cls(storage, metric, fine, projection, build_lists(points, centres, threads))

    def with_codes(self, threads: int) -> FineRows:
        """Return the 16-bit codes, made again if they were not kept."""
        if self.sum is None:
            return self.fine
        return _encoded(self.storage, self.metric, self.fine, threads)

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
        count = len(batch.queries.points)
        encoded = empty_codes(count, fine.quantizer, np.int16, max(TILE_QUERIES - count, 0))
        product_terms = np.empty((count if lists.by_product else 0, 2))
        steps: list[Callable[[], Any]] = [self._bind_encoding(batch, encoded, product_terms)]
        points = encoded.codes[:count]
        if self.projection is not None:
            points = np.empty((count, lists.centres.shape[1]), np.int16)
            steps.append(self.projection.bind(encoded.codes, points))
        work = empty_filtering(lists, points, heirs, found.k, batch.cancelled)
        most_refined = self.costs.most_refined(self.costs.rows // share.parts, found.k)
        asked = Measuring(
            encoded,
            work.reaches,
            np.empty(len(work.queue), np.int64),
            np.empty(count, np.int64),
            most_refined,
            product_terms,
        )
        shared = found, batch.refiner, fine, asked, lists.members
        if self.sum is None:
            measure = cascade_scan.measure_survivors.bind(*shared, heirs, work.queue)
        else:
            stored = self._stored_for(batch.queries.points)
            if len(stored.singles):
                steps.append(
                    cascade_stored.round_to_singles.bind(
                        stored.points, stored.singles, stored.roundings
                    )
                )
            measure = cascade_stored.measure_stored.bind(*shared, stored, work.queue)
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

    def _stored_for(self, points: Floats) -> cascade_stored.Stored:
        count, axes = 0 if self.lists.by_product else len(points), points.shape[1]
        singles = aligned_empty((count, axes + -axes % VALUES_AT_ONCE), np.float32)
        rows, error = self.storage.values, cascade_stored.single_sum_error(self.storage.columns)
        return cascade_stored.Stored(rows, self.sum, points, singles, np.empty(count), error)

    def _bind_encoding(self, batch: Batch, encoded: Encoded, product_terms: Floats) -> BoundKernel:
        points, own = batch.queries.points, self.fine.quantizer
        if not self.lists.by_product:
            return encode.bind(points, own, SumOfSquares(), encoded)
        unit = own._replace(centre=np.zeros(len(own.centre)))
        return encode_directions.bind(points, own, unit, SumOfSquares(), encoded, product_terms)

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
            "projection": self.projection
            and {"directions": self.projection.directions, "scale": self.projection.scale},
            "lists": self.lists._asdict() | {"format": tuple(self.lists.format)},
            "profile": tuple(self.profile),
        }

    @classmethod
    def from_arrays(cls, arrays: dict[str, Any], storage: Storage, metric: Metric) -> Self:
        """Bytes suit one kind of processor. On another, they are laid out again."""
        size, fields = storage.position_count, arrays["fine"]
        quantizer = read_quantizer(fields["quantizer"], metric.axes_of(storage.table()))
        axes, has_codes = len(quantizer.centre), stored_sum(metric, storage.dtype) is None
        codes = saved.array(fields, "codes", np.int16, size if has_codes else 0, axes)
        errors = saved.array(fields, "errors", np.float32, size if len(fields["errors"]) else 0)
        fine = FineRows(
            quantizer, saved.on_cache_lines(codes), errors, float(fields["rounding"]), 0.0
        )
        projection = None
        if arrays["projection"] is not None:
            directions = saved.array(arrays["projection"], "directions", np.int16, None, axes)
            axes = len(directions)
            saved.require(axes > 0 and axes % AXES_AT_ONCE == 0, "principal axes")
            projection = Projection.of(directions, float(arrays["projection"]["scale"]))
        centres = saved.array(arrays["lists"], "centres", np.int16, None, axes)
        saved.require(len(centres) > 0 and storage.is_by_row, "lists")
        if lists := read_lists(arrays["lists"], centres, size):
            is_product = isinstance(metric.bounds.reduced, NegatedProduct)
            saved.require(
                lists.by_product == is_product and (len(centres) == 1 or not is_product), "lists"
            )
            engine = cls(storage, metric, fine, projection, lists)
        else:
            check_codes_fit(size * (axes + (0 if has_codes else 2 * len(quantizer.centre))))
            fine = fine if has_codes else _encoded(storage, metric, fine, threads=1)
            engine = cls.build(storage, metric, fine, Stages(projection, centres), threads=1)
        k, *measures = arrays["profile"]
        engine.profile = Profile(max(int(k), 1), *map(float, measures))
        return engine

    def _hiding_other_shares(self, batch: Batch, share: RowShare) -> Batch:
        rows, starts = np.full(len(self.storage.rows) + 1, -1, np.int32), self.lists.starts.tolist()
        for start, stop in itertools.pairwise(starts):
            first, last = share.of(stop - start)
            own = self.lists.members[start + first : start + last]
            rows[own] = self.storage.rows[own]  # padding, as -1, fills the spare place
        return batch._replace(candidates=batch.candidates._replace(rows=rows[:-1], masked=True))


def _encoded(storage: Storage, metric: Metric, fine: FineRows, threads: int) -> FineRows:
    table = storage.table()
    return encode_points(
        lambda rows: metric.transform(table[rows]), len(table), fine.quantizer, threads
    )

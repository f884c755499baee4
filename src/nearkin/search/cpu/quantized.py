"""The quantized engine, for metrics whose reduced distance is a sum of squares or absolutes.

A scalar quantizer rounds points to 8- or 16-bit codes, on which arithmetic is exact and several
times faster than on float32. The codes give bounds on each distance, and the rows that those cannot
exclude are refined, as in the VA-file (Weber, Schek and Blott, 1998). `kernels/quantizer.py`
derives the bounds.

A query that the codes cannot serve, because it is far outside their range or among rows closer
than a step, is handed to a flat scan before it has wasted much.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np

from nearkin.arrays import Array, aligned_empty, column_medians
from nearkin.kernels import quantized_scan, quantizer, reduced_distances
from nearkin.kernels.arguments import Batch, RowShare
from nearkin.kernels.candidates import MOST_PUSHED, REGISTER_KEYS
from nearkin.kernels.quantized_scan import NONE_PASS, TILE_QUERIES, QueryCodes, RowCodes
from nearkin.kernels.quantizer import AXES_AT_ONCE, Encoded, ScalarQuantizer, encode
from nearkin.kernels.registry import processor
from nearkin.parallel import block_slices, run_tasks
from nearkin.search.cpu.cost_model import USUAL_K
from nearkin.search.cpu.engine import Engine, Task
from nearkin.search.cpu.flat import scan_without_panels
from nearkin.search.metrics.metric import Metric
from nearkin.search.storage import BLOCK_VALUES, Storage

_MOST_AXES = 1 << 15  # beyond this, the scores of bytes could overflow
_SAMPLE_VALUES = 1 << 16  # for the quantizer's range; a row outside it only has looser bounds
_SEEDING_BYTES = 24 << 10  # for each neighbour: scoring these costs what pushing a few rows does
_SMALLEST_STEP = 1e-150


class CodeFormat(NamedTuple):
    scoring: quantizer.Scoring
    code_type: np.dtype[Any]
    word_type: np.dtype[Any]
    axis_cost: int  # relative to a product of bytes


CODE_FORMATS = {
    "int8": CodeFormat(quantizer.BYTE_PRODUCTS, np.dtype("i1"), np.dtype("i4"), 1),
    "int16": CodeFormat(quantizer.SHORT_PRODUCTS, np.dtype("i2"), np.dtype("i4"), 2),
    "int8 differences": CodeFormat(quantizer.ByteDifferences(), np.dtype("i1"), np.dtype("i8"), 2),
}


def code_formats_for(metric: Metric, axes: int, *, any_processor: bool = False) -> tuple[str, ...]:
    """Name the formats that serve a metric on this processor, coarsest and fastest first."""
    if axes > _MOST_AXES:
        return ()
    if isinstance(metric.bounds.reduced, reduced_distances.SumOfSquares):
        # Bytes pay only where one instruction multiplies and adds four pairs of them.
        has_bytes = any_processor or processor().has_byte_dot_product
        return ("int8", "int16") if has_bytes else ("int16",)
    is_manhattan = isinstance(metric.bounds.reduced, reduced_distances.SumOfAbsolutes)
    return ("int8 differences",) if is_manhattan else ()


class QuantizedEngine(Engine):
    name = "quantized"

    def __init__(self, storage: Storage, metric: Metric, format_name: str, codes: RowCodes) -> None:
        super().__init__(storage, metric)
        self.format_name = format_name
        self.format = CODE_FORMATS[format_name]
        self.codes = codes
        self.waste = USUAL_K, 0.0  # a k, and the nanoseconds that near-ties add to a query for it

    @classmethod
    def build(cls, storage: Storage, metric: Metric, format_name: str, threads: int) -> Self:
        """Encode rows that are stored in golden-ratio order, so that the first are a sample."""
        scoring, code_type, word_type, _ = CODE_FORMATS[format_name]
        table = storage.table()
        sample = metric.transform(table[: max(256, min(4096, _SAMPLE_VALUES // storage.columns))])
        axes = sample.shape[1]
        width = processor().tile_bytes // word_type.itemsize
        length = -(-axes * code_type.itemsize // word_type.itemsize)
        words = aligned_empty((-(-len(table) // width), length, width), word_type)
        biases = aligned_empty((len(words), width), word_type)
        words[-1] = biases[-1] = 0
        errors = np.empty(len(table), np.float32)
        codes = RowCodes(scoring, _fit_quantizer(sample, code_type), words, biases, errors, 0.0)

        def fill(block: slice) -> float:
            points = metric.transform(table[block])
            encoded = _empty_codes(len(points), codes.quantizer, code_type)
            encode(points, codes.quantizer, metric.bounds.reduced, encoded)
            quantized_scan.pack(encoded.in_words(word_type), block.start, codes)
            return float(encoded.roundings.max())

        roundings = run_tasks(fill, block_slices(len(table), BLOCK_VALUES // axes), threads)
        rounding = max(roundings) * (1 + 2.0**-21)  # above the same error as a float32, rounded up
        return cls(storage, metric, format_name, codes._replace(rounding=rounding))

    def bind(self, batch: Batch, share: RowShare) -> Callable[[], None]:
        scan = self._bind_scan(batch, share)

        def search() -> None:
            given_up = scan()
            if given_up is not None and not batch.cancelled[0]:
                scan_without_panels(self, batch, given_up, *self._positions(share))

        return search

    def estimate_cost(self, k: int) -> float:
        tried_k, waste = self.waste
        return self.costs.quantized_query(k, self.format.axis_cost) + waste * (k / tried_k) ** 0.8

    def measure_waste(self, trial: Task) -> None:
        """Find out, while building, what this data's near-ties will add to each query's cost."""
        batch, query = self.make_batch(trial, self.metric), trial.query
        given_up = self._bind_scan(batch, trial.share)()
        needless = max(int(batch.candidates.states["refined"].sum()) - query.size * query.k, 0)
        waste = needless * (self.costs.exact + 100)  # several are pushed for each that is refined
        if given_up is not None:
            waste += len(given_up) * self.costs.flat_query(USUAL_K)
        self.waste = query.k, waste / query.size

    def to_arrays(self) -> dict[str, Any]:
        codes = self.codes._asdict() | {"quantizer": self.codes.quantizer._asdict()}
        del codes["scoring"]
        return {"format": self.format_name, "codes": codes, "waste": self.waste}

    @classmethod
    def from_arrays(cls, arrays: dict[str, Any], storage: Storage, metric: Metric) -> Self:
        """Codes suit one kind of processor. On another, the rows are encoded again."""
        name, codes = arrays["format"], dict(arrays["codes"])
        usable = code_formats_for(metric, metric.transform(storage.table()[:1]).shape[1])
        if name in usable and codes["biases"][0].nbytes == processor().tile_bytes:
            codes["quantizer"] = ScalarQuantizer(**codes["quantizer"])
            engine = cls(storage, metric, name, RowCodes(CODE_FORMATS[name].scoring, **codes))
        else:
            engine = cls.build(storage, metric, name if name in usable else usable[-1], threads=1)
        engine.waste = tuple(arrays["waste"])
        return engine

    def _positions(self, share: RowShare) -> tuple[int, int]:
        panels, _, width = self.codes.words.shape
        first, last = share.of(panels)
        return first * width, min(last * width, len(self.storage.rows))

    def _bind_scan(self, batch: Batch, share: RowShare) -> Callable[[], Array | None]:
        """The result answers the queries that the codes serve, and returns the rest, if any."""
        start, stop = self._positions(share)
        points, reduced = batch.queries.points, self.metric.bounds.reduced
        spare = -len(points) % TILE_QUERIES
        encoded = _empty_codes(len(points), self.codes.quantizer, self.format.code_type, spare)
        codes = self._query_codes(encoded, batch, stop - start)
        encode_queries = encode.bind(points, self.codes.quantizer, reduced, encoded)
        panels = share.of(len(self.codes.words))
        scan_rows = quantized_scan.scan_codes.bind(batch, self.codes, codes, *panels)

        def scan() -> Array | None:
            encode_queries()
            if scan_rows() == 0:
                return None
            return np.flatnonzero(codes.lowest_scores[: len(points)] == NONE_PASS)

        return scan

    def _query_codes(self, encoded: Encoded, batch: Batch, rows: int) -> QueryCodes:
        """Allocate the scan's working space, around queries that are yet to be encoded."""
        k, word_type = batch.candidates.k, self.format.word_type
        lowest = np.full(len(encoded.codes), NONE_PASS, word_type)
        width, panel_bytes = self.codes.words.shape[2], self.codes.words.strides[0]
        scores = np.empty((TILE_QUERIES, width), word_type)
        seeding_panels = min(rows // width, _SEEDING_BYTES * min(k, 128) // panel_bytes)
        seed_count = -(-4 * k // MOST_PUSHED) * MOST_PUSHED
        has_radii = len(batch.queries.radii) > 0
        if seeding_panels * width < seed_count or (has_radii and k > REGISTER_KEYS):
            seeding_panels = seed_count = 0
        seeds = np.empty((TILE_QUERIES, seed_count + MOST_PUSHED), np.int32)
        words, most_refined = encoded.in_words(word_type), self.costs.most_refined(rows, k)
        return QueryCodes(words, lowest, scores, seeds, seeding_panels, most_refined)


def _fit_quantizer(sample: Array, code_type: np.dtype[Any]) -> ScalarQuantizer:
    """Cover a sample of the points, but for any that lie 4 times farther out than 95% of them."""
    axes, highest = sample.shape[1], np.iinfo(code_type).max
    median = column_medians(sample[:63])
    extents = np.abs(sample - median).max(axis=1)
    sample = sample[extents <= 4 * np.sort(extents)[len(extents) * 19 // 20]]
    if code_type.itemsize == 1:
        low, high = sample.min(axis=0).astype(np.float64), sample.max(axis=0).astype(np.float64)
        step = float((high - low).max()) / (2 * highest + 1)
    else:  # 16 bits can afford to cover twice what was seen
        low = high = median
        step = 2 * float(np.linalg.norm(sample - median, axis=1).max()) / highest
    step = max(step, _SMALLEST_STEP)
    if step <= 1 and (sample == np.rint(sample)).all():
        step = 1.0 / int(1 / max(step, 1e-3))  # whole numbers are then encoded without error
    centre = np.zeros(-(-axes // AXES_AT_ONCE) * AXES_AT_ONCE)
    centre[:axes] = low + np.ceil((high - low) / step / 2) * step
    return ScalarQuantizer(centre, step, float(highest))


def _empty_codes(
    count: int, fitted: ScalarQuantizer, code_type: np.dtype[Any], spare: int = 0
) -> Encoded:
    codes = np.empty((count + spare, len(fitted.centre)), code_type)
    codes[count:] = 0
    return Encoded(codes, *np.empty((4, count)))

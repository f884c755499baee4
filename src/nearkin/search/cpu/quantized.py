"""The quantized engine, for metrics whose reduced distance is a sum of squares or absolutes.

A scalar quantizer rounds points to codes, of 16 bits for squares and 8 for absolutes, on which
arithmetic is exact and faster than on float32. The codes give bounds on each distance, and the rows
that those cannot exclude are refined, as in the VA-file (Weber, Schek and Blott, 1998).
`kernels/quantizer.py` derives the bounds. For squares, `cascade.py` is usually faster still; this
engine takes less memory, and serves data that bytes are too coarse for.

A query that the codes cannot serve, because it is far outside their range or among rows closer
than a step, is handed to a flat scan before it has wasted much.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np

from nearkin.arrays import Array, aligned_empty
from nearkin.kernels import quantized_scan, quantizer
from nearkin.kernels.arguments import Batch, RowShare
from nearkin.kernels.candidates import MOST_PUSHED, REGISTER_KEYS
from nearkin.kernels.quantized_scan import NONE_PASS, TILE_QUERIES, QueryCodes, RowCodes
from nearkin.kernels.quantizer import Encoded, encode
from nearkin.kernels.reduced_distances import SumOfAbsolutes, SumOfSquares
from nearkin.kernels.registry import processor
from nearkin.parallel import block_slices, run_tasks
from nearkin.search import saved
from nearkin.search.cpu.cost_model import USUAL_K
from nearkin.search.cpu.encoding import (
    check_codes_fit,
    empty_codes,
    fit_quantizer,
    largest_rounding,
    read_quantizer,
)
from nearkin.search.cpu.engine import RefiningEngine, Task
from nearkin.search.cpu.flat import scan_without_panels
from nearkin.search.metrics.metric import Metric
from nearkin.search.storage import BLOCK_VALUES, Storage

_SEEDING_BYTES = 24 << 10  # for each neighbour: scoring these costs what pushing a few rows does
_LONGEST_CODE = 37_700.0  # a product and half a square then fit in 32 bits, even after rounding


class CodeFormat(NamedTuple):
    scoring: quantizer.Scoring
    code_type: np.dtype[Any]
    word_type: np.dtype[Any]


_SHORTS = CodeFormat(quantizer.ShortProducts(), np.dtype("i2"), np.dtype("i4"))
_BYTES = CodeFormat(quantizer.ByteDifferences(), np.dtype("i1"), np.dtype("i8"))
_FORMATS = {SumOfSquares: _SHORTS, SumOfAbsolutes: _BYTES}


class QuantizedEngine(RefiningEngine):
    name = "quantized"

    def __init__(self, storage: Storage, metric: Metric, codes: RowCodes) -> None:
        super().__init__(storage, metric)
        self.format = _FORMATS[type(metric.bounds.reduced)]
        self.codes = codes
        self.waste = USUAL_K, 0.0  # a k, and the nanoseconds that near-ties add to a query for it

    @classmethod
    def build(cls, storage: Storage, metric: Metric, threads: int) -> Self:
        """Encode rows that are stored in golden-ratio order, so that the first are a sample."""
        scoring, code_type, word_type = _FORMATS[type(metric.bounds.reduced)]
        table = storage.table()
        fitted = fit_quantizer(table, metric, np.iinfo(code_type).max, _LONGEST_CODE)
        axes = metric.axes_of(table)
        width = processor().tile_bytes // word_type.itemsize
        length = -(-axes * code_type.itemsize // word_type.itemsize)
        words = aligned_empty((-(-len(table) // width), length, width), word_type)
        biases = aligned_empty((len(words), width), word_type)
        words[-1] = biases[-1] = 0
        errors = np.empty(len(table), np.float32)
        codes = RowCodes(scoring, fitted, words, biases, errors, 0.0)

        def fill(block: slice) -> float:
            points = metric.transform(table[block])
            encoded = empty_codes(len(points), codes.quantizer, code_type)
            encode(points, codes.quantizer, metric.bounds.reduced, encoded)
            quantized_scan.pack(encoded.in_words(word_type), block.start, codes)
            return float(encoded.roundings.max())

        roundings = run_tasks(fill, block_slices(len(table), BLOCK_VALUES // axes), threads)
        return cls(storage, metric, codes._replace(rounding=largest_rounding(roundings)))

    def bind(self, batch: Batch, share: RowShare) -> Callable[[], None]:
        scan = self._bind_scan(batch, share)

        def search() -> None:
            given_up = scan()
            if given_up is not None and not batch.cancelled[0]:
                scan_without_panels(self, batch, given_up, *self._positions(share))

        return search

    def estimate_cost(self, k: int) -> float:
        tried_k, waste = self.waste
        return self.costs.quantized_query(k) + waste * (k / tried_k) ** 0.8

    def measure_waste(self, trial: Task) -> None:
        """Find out, while building, what this data's near-ties will add to each query's cost."""
        batch, query = self.make_batch(trial, self.metric), trial.query
        given_up = self._bind_scan(batch, trial.share)()
        self.waste = (
            query.k,
            self.costs.waste(batch.candidates.states["refined"], query.k, given_up),
        )

    def to_arrays(self) -> dict[str, Any]:
        codes = self.codes._asdict() | {"quantizer": self.codes.quantizer._asdict()}
        del codes["scoring"]
        return {"codes": codes, "waste": self.waste}

    @classmethod
    def from_arrays(cls, arrays: dict[str, Any], storage: Storage, metric: Metric) -> Self:
        """Codes suit one kind of processor. On another, the rows are encoded again."""
        scoring, code_type, word_type = _FORMATS[type(metric.bounds.reduced)]
        fields, size, axes = (
            arrays["codes"],
            storage.position_count,
            metric.axes_of(storage.table()),
        )
        if fields["biases"][0].nbytes == processor().tile_bytes:
            width = processor().tile_bytes // word_type.itemsize
            panels, length = -(-size // width), -(-axes * code_type.itemsize // word_type.itemsize)
            codes = RowCodes(
                scoring,
                read_quantizer(fields["quantizer"], axes),
                saved.on_cache_lines(
                    saved.array(fields, "words", word_type, panels, length, width)
                ),
                saved.array(fields, "biases", word_type, panels, width),
                saved.array(fields, "errors", np.float32, size),
                float(fields["rounding"]),
            )
            engine = cls(storage, metric, codes)
        else:
            check_codes_fit(size * axes * code_type.itemsize)
            engine = cls.build(storage, metric, threads=1)
        tried_k, waste = arrays["waste"]
        engine.waste = max(int(tried_k), 1), float(waste)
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
        encoded = empty_codes(len(points), self.codes.quantizer, self.format.code_type, spare)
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

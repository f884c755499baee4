"""Improve one fold model's parameters by Adam, and score them on its held-out rows."""

from collections.abc import Iterator

import numpy as np

from nearkin.parallel import block_slices
from nearkin.table.learning.nca import Objective, Parameters, Rows

_QUERIES = 128  # in a step
_NEIGHBOURS, _NEIGHBOUR_VALUES = 2048, 1 << 19
_JUDGES = 8192  # neighbours for the held-out rows
_STOPS = (0.1, 0.25, 0.5, 1.0)  # shares of the steps at which learning may stop
_RATES = Parameters(0.05, 0.1, 0.1, 0.1, 0.1, 0.02, 0.02)
# The L2 penalty on each one's distance from its start, against the whole table's loss.
_PENALTIES = Parameters(0.0, 0.5, 0.7, 0.5, 0.5, 2.0, 0.0)
_TAMING = 3.0  # errors beyond this many usual ones count only linearly


def step_count(rows: int) -> int:
    return int(np.clip(rows / 20, 150, 250) if rows < 20_000 else 600)


def descend(
    objective: Objective, stored: Rows, asked: Rows, held_out: Rows, steps: int, seed: int
) -> Iterator[tuple[float, Parameters] | None]:
    """Yield after each step: None, or at a stop the held-out loss and the parameters.

    `stored` and `asked` are the same rows, as neighbours and as queries.
    """
    random, rows = np.random.default_rng(seed), len(stored.targets)
    at = objective.start(random, 8 if objective.sample.classes < 6 else 16)
    home = at._replace(projections=np.zeros_like(at.projections))
    adam, mean = _Adam(at), at
    size = min(rows, _NEIGHBOURS, max(_NEIGHBOUR_VALUES // len(objective.sample.sizes), 256))
    lots = 1 if size == rows else min(3 * rows // size + 1, 32)
    pools = [stored.take(random.permutation(rows)[:size]) for _ in range(lots)]
    judges = stored.take(np.arange(min(rows, _JUDGES * size // _NEIGHBOURS + size)))
    stops, usual = {int(steps * share) for share in _STOPS}, 0.0
    regressing = objective.sample.classes == 0
    for step in range(1, steps + 1):
        queries = asked.take(random.choice(rows, min(_QUERIES, rows), replace=False))
        largest_error = _TAMING * usual**0.5 or np.inf
        loss, gradients = objective.evaluate(at, queries, pools[step % lots], largest_error)
        usual += (loss - usual) / min(step, 10)
        # A squared error becomes a log likelihood, so that penalties mean the same in both tasks.
        unit = 2 * usual + 1e-12 if regressing else 1.0
        terms = zip(gradients(), at, home, _PENALTIES, strict=True)
        moves = adam(
            [each / unit + penalty * (now - start) / rows for each, now, start, penalty in terms]
        )
        slowing = min(1, 2.1 - 2 * step / steps)
        at = Parameters._make(now - slowing * move for now, move in zip(at, moves, strict=True))
        at = at._replace(share=np.clip(at.share, 0, 1.1))
        pace = min(1, 6 / (step + 3))  # the mean of recent steps is steadier than the last
        mean = Parameters._make(old + (now - old) * pace for old, now in zip(mean, at, strict=True))
        yield (_loss(objective, mean, held_out, judges), mean) if step in stops else None


def _loss(objective: Objective, at: Parameters, queries: Rows, neighbours: Rows) -> float:
    parts = [queries.take(np.r_[block]) for block in block_slices(len(queries.targets), 512)]
    losses = [objective.evaluate(at, part, neighbours, np.inf)[0] for part in parts]
    return float(np.dot(losses, [part.weights.sum() for part in parts]))


class _Adam:
    def __init__(self, like: Parameters) -> None:
        self.count = 0
        self.means, self.squares = ([np.zeros_like(field) for field in like] for _ in range(2))

    def __call__(self, gradients: list[np.ndarray]) -> Iterator[np.ndarray]:
        """Yield the move for each field."""
        self.count += 1
        fields = zip(Parameters._fields, gradients, self.means, self.squares, _RATES, strict=True)
        for name, gradient, mean, square, rate in fields:
            mean += 0.2 * (gradient - mean)
            square += 0.02 * (gradient * gradient - square)
            # A scale in common keeps the entries that have little to say from wandering.
            if name in ("steps", "projections") and square.size:
                square = square.mean() if name == "projections" else (square + square.mean()) / 2
            gain = rate * (1 - 0.98**self.count) ** 0.5 / (1 - 0.8**self.count)
            yield gain * mean / (np.sqrt(square) + 1e-9)

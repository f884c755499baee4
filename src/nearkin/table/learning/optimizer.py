"""Minimise one fold model's loss by Adam, and score it on its held-out rows along the way.

A step votes on a minibatch of queries with a random pool of neighbours, so its cost does not grow
with the table. What is scored and kept is a running mean of the parameters, which is steadier than
the last step's.

Kingma and Ba (2015), "Adam: a method for stochastic optimization", ICLR.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from nearkin.arrays import Array
from nearkin.parallel import block_slices
from nearkin.table.learning.nca import NcaParameters, Objective
from nearkin.table.learning.splines import SplineRows

_QUERIES = 128  # in a step, whose cost is queries x neighbours
_NEIGHBORS = 2048  # in a pool: more are nearer to the real vote, and cost in proportion
_NEIGHBOR_VALUES = 1 << 19  # in a pool, so a wide table gets fewer neighbours
_CHECKPOINTS = (0.1, 0.25, 0.5, 1.0)  # shares of the steps; each costs a held-out score
_HUBER = 3.0  # usual errors, beyond which the loss is linear, so that wild targets do not steer
# Each parameter's learning rate, and the L2 penalty on its distance from its start. Projections
# have the most numbers with which to overfit, so they move slowest and are held hardest.
_RATES_AND_PENALTIES = {
    "overall": (0.05, 0.0),
    "numbers": (0.1, 0.5),
    "steps": (0.1, 0.7),
    "inputs": (0.1, 0.5),
    "mismatches": (0.1, 0.5),
    "projections": (0.02, 2.0),
    "adjustment": (0.02, 0.0),
}


class Checkpoint(NamedTuple):
    held_out_loss: float
    parameters: NcaParameters


def step_count(rows: int) -> int:
    """Return how many steps to take. A small table is seen many times over in few of them."""
    return int(np.clip(rows / 20, 150, 250) if rows < 20_000 else 600)


def minimize(
    objective: Objective, held_out: SplineRows, steps: int, seed: int
) -> Iterator[Checkpoint | None]:
    """Yield after each step: a checkpoint at the few where learning may stop, and otherwise None.

    The learning rate is constant for just over half of the steps, and then falls linearly to a
    tenth. The penalties count against the whole table's loss, so they matter less with more rows.
    """
    rows, inputs = objective.rows, objective.inputs
    as_neighbors = objective.lay_out(rows, inputs.of(rows))
    as_queries = objective.lay_out(rows, inputs.as_queries)
    validation = objective.lay_out(held_out, inputs.of(held_out))
    random = np.random.default_rng(seed)
    at = averaged = objective.start(random, axes=8 if rows.classes < 6 else 16)
    anchor = at._replace(projections=np.zeros_like(at.projections))
    adams = list(map(_Adam, at._fields, anchor))
    count = len(rows.targets)
    size = min(count, _NEIGHBORS, max(_NEIGHBOR_VALUES // len(rows.features), 256))
    pool_count = 1 if size == count else min(3 * count // size + 1, 32)  # each row is in about 3
    pools = [as_neighbors.take(random.permutation(count)[:size]) for _ in range(pool_count)]
    validation_pool = as_neighbors.take(np.arange(min(count, 5 * size)))
    batches = [validation.take(np.r_[block]) for block in block_slices(len(held_out.targets), 512)]

    def score(at: NcaParameters) -> Checkpoint:
        losses = [objective.evaluate(at, batch, validation_pool)[0] for batch in batches]
        return Checkpoint(float(np.dot(losses, [batch.weights.sum() for batch in batches])), at)

    checkpoints = {int(steps * share) for share in _CHECKPOINTS}
    usual_loss = 0.0
    for step in range(1, steps + 1):
        queries = as_queries.take(random.choice(count, min(_QUERIES, count), replace=False))
        huber = _HUBER * usual_loss**0.5 or np.inf
        loss, gradients = objective.evaluate(at, queries, pools[step % pool_count], huber)
        usual_loss += (loss - usual_loss) / min(step, 10)
        # A squared error becomes a log likelihood, so that penalties mean the same in both tasks.
        unit = 1.0 if rows.classes else 2 * usual_loss + 1e-12
        decay = min(1, 2.1 - 2 * step / steps)
        at = NcaParameters._make(
            now - decay * adam.move(now, gradient / unit, count)
            for adam, now, gradient in zip(adams, at, gradients(), strict=True)
        )
        at = at._replace(adjustment=np.clip(at.adjustment, 0, 1.1))
        pace = min(1, 6 / (step + 3))  # so the mean covers about the last sixth of the steps
        pairs = zip(averaged, at, strict=True)
        averaged = NcaParameters._make(old + (now - old) * pace for old, now in pairs)
        yield score(averaged) if step in checkpoints else None


class _Adam:
    """Adam for one parameter, with decay rates of 0.8 and 0.98 to suit a few hundred steps.

    Plain Adam moves an entry whose gradient is mere noise as fast as any other. So the steps of the
    splines take half of their second moment in common, and the projections all of it.
    """

    def __init__(self, name: str, anchor: Array) -> None:
        self.name = name
        self.anchor = anchor
        self.steps = 0
        self.mean, self.square = np.zeros_like(anchor), np.zeros_like(anchor)

    def move(self, now: Array, gradient: Array, rows: int) -> Array:
        rate, penalty = _RATES_AND_PENALTIES[self.name]
        gradient = gradient + penalty * (now - self.anchor) / rows
        self.steps += 1
        self.mean += 0.2 * (gradient - self.mean)
        self.square += 0.02 * (gradient * gradient - self.square)
        square = self.square
        if square.size and self.name == "projections":
            square = square.mean()
        elif square.size and self.name == "steps":
            square = (square + square.mean()) / 2
        unbiased_rate = rate * (1 - 0.98**self.steps) ** 0.5 / (1 - 0.8**self.steps)
        return unbiased_rate * self.mean / (np.sqrt(square) + 1e-9)

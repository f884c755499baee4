import numpy as np

from nearkin.search.cpu.cascade import CascadeEngine
from nearkin.search.cpu.cascade_trial import Stages
from nearkin.search.cpu.encoding import encode_rows
from nearkin.search.cpu.kmeans import fit_centres
from nearkin.search.cpu.planner import Workload, plan_batch
from nearkin.search.cpu.projection import Projection, principal_axes
from nearkin.search.index import state_of


def backend_of(index):
    """Return the backend of an index that has not grown."""
    (segment,) = state_of(index).segments
    return segment.backend


def prepared_queries(index):
    """A GPU prepares none."""
    return getattr(index._state.segments[0].backend, "prepared", {})


def engine_for(backend, queries, k):
    """Return the engine that a batch of this size would get, on one thread."""
    return plan_batch(backend.plan, Workload(queries, k, 1)).engine


def cascade_on(storage, metric, axes=0, lists=1):
    """Build a cascade with this many principal axes, if any, and lists, whether or not they pay."""
    fine = encode_rows(storage.table(), metric, threads=2)
    projection, sample = None, fine.codes[:500]
    if axes:
        projection = Projection.onto(
            principal_axes(np.float32(sample[np.arange(500) % len(sample)]), axes - 1)
        )
        sample = projection.apply(sample, threads=1)
    stages = Stages(projection, fit_centres(sample, lists, threads=1))
    return CascadeEngine.build(storage, metric, fine, stages, threads=2)

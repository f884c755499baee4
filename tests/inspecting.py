from nearkin.search.cpu.planner import Workload, engine_for_batch
from nearkin.search.index import state_of


def backend_of(index):
    """Return the backend of an index that has not grown."""
    (segment,) = state_of(index).segments
    return segment.backend


def prepared_queries(index):
    return index._state.prepared


def engine_for(backend, queries, k):
    """Return the engine that a batch of this size would get, on one thread."""
    return engine_for_batch(backend.plan, backend.visible_rows, Workload(queries, k, 1))

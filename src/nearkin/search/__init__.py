"""Exact nearest-neighbour search over arrays. `docs/architecture.md` follows a query through."""

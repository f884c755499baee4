"""The path by which `table/` imports `queries.nearest_outside`."""

from nearkin.neighbors.queries import nearest_outside as nearest_outside

"""The path by which `table/` imports `lof.Density`."""

from nearkin.neighbors.lof import Density as Density

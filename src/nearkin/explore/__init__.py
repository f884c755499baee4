"""The interactive page: one HTML file that needs no server or network."""

from nearkin.explore.explorer import Explorer

__all__ = ["Explorer"]

"""Send an index to another process that runs the same release, without building it again.

An ordinary pickle holds only the rows, since it may be kept for years. A tree's layout suits any
processor, so here it travels as it is. A scan's does not, and is quick to build.
"""

from typing import Any

from nearkin.parallel import ForkSafeLock
from nearkin.search.auto import Choice
from nearkin.search.desks import Desks
from nearkin.search.index import Index


def packed(index: Index) -> Index | dict[str, Any]:
    held = index._holdings
    if not all(isinstance(s.whole, Choice) and s.whole.algorithm != "brute" for s in held.segments):
        return index
    return vars(index) | {"_holdings": held._replace(desks=Desks()), "_updating": None}


def unpacked(given: Index | dict[str, Any]) -> Index:
    if isinstance(given, Index):
        return given
    index = Index.__new__(Index)
    vars(index).update(given, _updating=ForkSafeLock())
    return index

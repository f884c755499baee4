"""Pictures of nearest neighbours. Each takes `ax=`, and returns the axes that it drew on."""

from importlib.util import find_spec

if find_spec("matplotlib") is None:
    raise ImportError('nearkin.plot needs Matplotlib. Install it with: pip install "nearkin[plot]"')

from nearkin.plot.curves import calibration, column_shares, k_curve, noise_curve, staircase
from nearkin.plot.maps import decision_panels, decision_regions, neighbors, voronoi
from nearkin.plot.trees import tree

__all__ = [
    "calibration",
    "column_shares",
    "decision_panels",
    "decision_regions",
    "k_curve",
    "neighbors",
    "noise_curve",
    "staircase",
    "tree",
    "voronoi",
]

"""k-nearest neighbours: exact search, scikit-learn drop-ins, and models for raw tables.

Names are imported on first use, so `import nearkin` does not pay for NumPy or scikit-learn.
"""

import importlib
from typing import TYPE_CHECKING, Any

from nearkin import threads as threads  # which makes nearkin known to threadpoolctl

if TYPE_CHECKING:
    from nearkin.files.tables import read_table as read_table
    from nearkin.loading import load as load
    from nearkin.search import Index as Index
    from nearkin.table.classifier import Classifier as Classifier
    from nearkin.table.imputer import Imputer as Imputer
    from nearkin.table.inspection.novelty import UnfamiliarWarning as UnfamiliarWarning
    from nearkin.table.lookalikes import Lookalikes as Lookalikes
    from nearkin.table.outliers import OutlierDetector as OutlierDetector
    from nearkin.table.regressor import Regressor as Regressor

__version__ = "0.2.0"

_HOMES = {
    "Classifier": "table.classifier",
    "Imputer": "table.imputer",
    "Index": "search",
    "Lookalikes": "table.lookalikes",
    "OutlierDetector": "table.outliers",
    "Regressor": "table.regressor",
    "UnfamiliarWarning": "table.inspection.novelty",
    "load": "loading",
    "read_table": "files.tables",
}
__all__ = list(_HOMES)
_SUBPACKAGES = ("distributed", "explore", "impute", "neighbors", "plot")


def __getattr__(name: str) -> Any:
    if name in _SUBPACKAGES:
        return importlib.import_module(f"nearkin.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'nearkin' has no attribute {name!r}")
    globals()[name] = getattr(importlib.import_module(f"nearkin.{_HOMES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return [*__all__, *_SUBPACKAGES, "__version__"]

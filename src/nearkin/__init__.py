"""k-nearest neighbours: exact search, scikit-learn drop-ins, and models for raw tables.

Names are imported on first use, so `import nearkin` does not pay for Numba or scikit-learn.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from nearkin.files.tables import read_table
    from nearkin.search.index import Index
    from nearkin.table.classifier import Classifier
    from nearkin.table.regressor import Regressor

__version__ = "0.1.0"
__all__ = ["Classifier", "Index", "Regressor", "read_table"]

_HOMES = {
    "Classifier": "nearkin.table.classifier",
    "Index": "nearkin.search.index",
    "Regressor": "nearkin.table.regressor",
    "read_table": "nearkin.files.tables",
}
_SUBPACKAGES = ("impute", "neighbors")


def __getattr__(name: str) -> Any:
    if name in _SUBPACKAGES:
        return importlib.import_module(f"nearkin.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'nearkin' has no attribute {name!r}")
    globals()[name] = getattr(importlib.import_module(_HOMES[name]), name)
    return globals()[name]


def __dir__() -> list[str]:
    return [*__all__, *_SUBPACKAGES, "__version__"]

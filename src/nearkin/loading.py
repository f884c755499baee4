"""`nearkin.load`."""

import os
from typing import Any

from nearkin.files.archive import read_archive


def load(path: str | os.PathLike[str]) -> Any:
    """Open an index or a table model that `save` wrote. No code in the file is run.

    Raises
    ------
    ValueError
        If the file is truncated, altered, not a model file, or from a newer nearkin.
    """
    with read_archive(path) as contents:
        if contents["kind"] == "Index":
            from nearkin.search.index import Index

            return Index.from_contents(contents)
        from nearkin.table.saving import load_model

        return load_model(contents)

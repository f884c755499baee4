"""`nearkin.load`."""

import os
from typing import Any

from nearkin.devices import check_device
from nearkin.files.archive import read_archive


def load(path: str | os.PathLike[str], device: str = "cpu") -> Any:
    """Open an index or a table model that `save` wrote. No code in the file is run.

    A file does not record where its model ran. `device` says where it is to run now.

    Raises
    ------
    ValueError
        If the file is truncated, altered, not a model file, or from a newer nearkin.
    """
    device = check_device(device)
    with read_archive(path) as contents:
        if contents["kind"] == "Index":
            from nearkin.search import Index

            return Index.from_contents(contents, device)
        from nearkin.table.serialization import load_model

        return load_model(contents, device)

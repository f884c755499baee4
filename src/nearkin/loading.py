"""`nearkin.load`."""

import os
from typing import Any

from nearkin.devices import check_device
from nearkin.files.archive import read_archive


def load(path: str | os.PathLike[str], device: str = "cpu", *, mmap: bool = False) -> Any:
    """Open an index or a table model that `save` wrote. No code in the file is run.

    Parameters
    ----------
    path : str or path
        The model file.
    device : str, default "cpu"
        Where the model is to search now. A file does not record where it ran.
    mmap : bool, default False
        Whether to search an index where it lies in the file. It then opens at once, processes share
        its pages, and it may be larger than memory. The checksum is not verified. Table models,
        and files that hold no engine, are read as usual.

    Returns
    -------
    Index, Classifier, Regressor, Imputer, OutlierDetector or Lookalikes
        Whichever was saved, with its stored rows.

    Raises
    ------
    ValueError
        If the file is truncated, altered, not a model file, or from a newer nearkin.
    MemoryError
        If it cannot fit in memory.

    Examples
    --------
    >>> import tempfile
    >>> import nearkin
    >>> model = nearkin.Classifier(1).fit([[1], [2], [8], [9]], ["low", "low", "high", "high"])
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     model.save(f"{folder}/sizes.nearkin")
    ...     nearkin.load(f"{folder}/sizes.nearkin").predict([[8]]).tolist()
    ['high']
    """
    device = check_device(device)
    mapped = bool(mmap) and device == "cpu"
    with read_archive(path, mapped=mapped) as contents:
        if contents["kind"] == "Index":
            from nearkin.search import index_from_contents

            return index_from_contents(
                contents, device, mapped=mapped and contents.get("mappable") is True
            )
        from nearkin.table.loading import load_model

        return load_model(contents, device)

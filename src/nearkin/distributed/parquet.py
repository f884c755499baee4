"""Read a folder of Parquet files whose columns need not have the same type in each.

Dask casts every file to the first one's schema, which would round float64 to an earlier file's
float32. So all the schemas are read first, and each column gets a type that holds all its values.
"""

import json
import os

import dask.dataframe as dd
import fsspec
import numpy as np
import pyarrow as pa
from dask.utils import natural_sort_key
from pyarrow import dataset, parquet

from nearkin.distributed.tasks import fetch, task
from nearkin.parallel import block_slices

_EXTENSIONS = (".parquet", ".parq", ".pq")  # those that Dask reads from a folder
_FILES_PER_TASK = 32  # only a footer is read from each, which is too little for a task of its own


def read_parquet(path: str | os.PathLike[str]) -> dd.DataFrame:
    """Return the files of a folder or a glob as one frame, with the first file's columns."""
    frame = dd.read_parquet(path)
    filesystem, _, matches = fsspec.get_fs_token_paths(os.fspath(path))
    if len(matches) == 1 and filesystem.isdir(matches[0]):
        matches = [name for name in filesystem.find(matches[0]) if name.endswith(_EXTENSIONS)]
    files = sorted(matches, key=natural_sort_key)
    blocks = block_slices(len(files), _FILES_PER_TASK)
    groups = [task(_schemas, filesystem, files[block]) for block in blocks]
    schemas = [schema for group in fetch(groups) for schema in group]
    widened = {}
    for field in schemas[0]:
        types = {schema.field(field.name).type for schema in schemas if field.name in schema.names}
        if len(types) > 1 and (common := _common_type(types)) is not None:
            widened[field.name] = common
    if not widened:
        return frame
    whole = dataset.dataset(files, filesystem=filesystem, partitioning="hive").schema
    options = {"schema": _with_types(whole, widened)}
    # Folders such as `year=2024/` add columns. Given a schema, Arrow must be told which those are.
    if from_folders := [field for field in whole if field.name not in schemas[0].names]:
        options["partitioning"] = {"flavor": "hive", "schema": pa.schema(from_folders)}
    return dd.read_parquet(path, dataset=options)


def _schemas(filesystem: fsspec.AbstractFileSystem, files: list[str]) -> list[pa.Schema]:
    return [parquet.read_schema(name, filesystem=filesystem) for name in files]


def _common_type(types: set[pa.DataType]) -> pa.DataType | None:
    """Return a type that holds all of these, or None.

    A column with no such type fails only if it is read and cannot be cast.
    """
    plain = {each.value_type if pa.types.is_dictionary(each) else each for each in types}
    plain.discard(pa.null())
    kinds = pa.types.is_boolean, pa.types.is_integer, pa.types.is_floating
    if plain and all(any(is_kind(each) for is_kind in kinds) for each in plain):
        return pa.from_numpy_dtype(np.result_type(*(each.to_pandas_dtype() for each in plain)))
    try:
        alone = [pa.schema([("column", each)]) for each in plain or types]
        return pa.unify_schemas(alone, promote_options="permissive").types[0]
    except pa.ArrowException:
        return None


def _with_types(schema: pa.Schema, types: dict[str, pa.DataType]) -> pa.Schema:
    """Change some columns' types, and drop the pandas types that would turn them back."""
    fields = [pa.field(f.name, types[f.name]) if f.name in types else f for f in schema]
    if (described := schema.pandas_metadata) is None:
        return pa.schema(fields)
    for column in described["columns"]:
        if column.get("field_name") in types:
            column.update(pandas_type="object", numpy_type="object", metadata=None)
    return pa.schema(fields, {"pandas": json.dumps(described)})

"""Reads the rows of a Parquet file in bounded memory. A file of a few kB can encode gigabytes."""

from collections.abc import Iterator
from typing import IO, Any

import pyarrow
import pyarrow.compute
from pyarrow.parquet import ParquetFile

from recommender.errors import WeltError
from recommender.formats import file_limits
from recommender.formats.file_limits import MB


def read_parquet_rows(file: IO[bytes], batch_size: int) -> Iterator[dict[str, Any]]:
    metadata = ParquetFile(file).metadata
    for index in range(metadata.num_row_groups):
        group = metadata.row_group(index)
        columns = [group.column(column_index) for column_index in range(group.num_columns)]
        value_count = sum(column.num_values for column in columns)
        if group.total_byte_size > file_limits.MAX_FILE_BYTES or value_count > file_limits.MAX_PARQUET_VALUES:
            raise WeltError(
                f"Row group {index + 1} is over the limit of {file_limits.MAX_FILE_BYTES // MB} MB uncompressed, or of "
                f"{file_limits.MAX_PARQUET_VALUES:,} values; write the file with a smaller row_group_size."
            )
        # Strings stay dictionary-encoded until their expanded size is checked. Arrow cannot do that for DELTA_*.
        encoded = [c.path_in_schema for c in columns if not any(name.startswith("DELTA") for name in c.encodings)]
        parquet_file = ParquetFile(file, metadata=metadata, read_dictionary=encoded)
        for batch in parquet_file.iter_batches(batch_size, row_groups=[index], use_threads=False):
            yield from _expand_rows(batch.to_struct_array())


def _expand_rows(rows: Any) -> Iterator[dict[str, Any]]:
    if _compute_expanded_bytes(rows) <= file_limits.MAX_RECORD_LENGTH:
        yield from rows.to_pylist()
    elif len(rows) == 1:
        raise WeltError(f"A row is over the limit of {file_limits.MAX_RECORD_LENGTH // MB} MB; split it.")
    else:
        for offset in range(len(rows)):
            yield from _expand_rows(rows.slice(offset, 1))


def _compute_expanded_bytes(array: Any) -> int:
    """Counts a pointer for each value, and the bytes of each string."""
    if pyarrow.types.is_struct(array.type):
        content_bytes = sum(map(_compute_expanded_bytes, array.flatten()))
    elif isinstance(array, pyarrow.ListArray | pyarrow.LargeListArray | pyarrow.FixedSizeListArray):
        content_bytes = _compute_expanded_bytes(array.flatten())
    elif pyarrow.types.is_dictionary(array.type) and not pyarrow.types.is_primitive(array.type.value_type):
        lengths = pyarrow.compute.binary_length(array.dictionary).take(array.indices)
        content_bytes = pyarrow.compute.sum(lengths, min_count=0).as_py()
    else:
        content_bytes = array.nbytes
    return 8 * len(array) + content_bytes

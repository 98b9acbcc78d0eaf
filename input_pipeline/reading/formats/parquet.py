"""The rows of a Parquet file."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from input_pipeline.errors import InputError, require
from input_pipeline.storage.files import MAX_FILE_CHARACTERS


def parquet_records(path: Path) -> Iterator[tuple[int, dict[str, Any]]]:
    """Each row of a Parquet file, with its number."""
    require(path.is_file(), f"{path}: no such file")
    number = size = 0
    try:
        with pq.ParquetFile(path) as file:
            for batch in file.iter_batches(1024, use_threads=False):
                if (size := size + batch.nbytes) > MAX_FILE_CHARACTERS:
                    break
                columns = [_in_microseconds(column).to_pylist() for column in batch.columns]
                names = batch.schema.names
                for cells in zip(*columns, strict=True):
                    yield (number := number + 1), dict(zip(names, cells, strict=True))
    except (pa.ArrowException, OSError, ValueError, OverflowError) as error:
        cause = " ".join(str(error).split())
        raise InputError(f"{path} cannot be read as Parquet: {cause}") from error
    require(size <= MAX_FILE_CHARACTERS, f"{path}: past the limit of {MAX_FILE_CHARACTERS:,} bytes")


def _in_microseconds(column: pa.Array) -> pa.Array:
    """The column with any times in microseconds, since Python's cannot hold nanoseconds."""
    is_time = pa.types.is_timestamp(column.type)
    return column.cast(pa.timestamp("us"), safe=False) if is_time else column

"""Parquet, read as plain values."""

from pathlib import Path
from typing import Any

from evalframe._cases.table import MAX_BYTES, MAX_CELLS, Table, from_records, refuse_repeats
from evalframe._records import require_extra


def read_parquet(path: Path, source: str) -> Table:
    require_extra("parquet", "Reading a Parquet file", "pyarrow")
    import pyarrow as pa
    import pyarrow.parquet as pq

    too_large = ValueError(
        f"{source} unpacks past the limit of {MAX_BYTES:,} bytes or {MAX_CELLS:,} values. "
        "Save the rows and columns that you need in a smaller file."
    )
    records: list[Any] = []
    try:
        with pq.ParquetFile(path) as file:
            groups = [file.metadata.row_group(at) for at in range(file.num_row_groups)]
            values = sum(g.column(at).num_values for g in groups for at in range(g.num_columns))
            if values > MAX_CELLS or sum(group.total_byte_size for group in groups) > MAX_BYTES:
                raise too_large
            names = [name for name in file.schema_arrow.names if not name.startswith("__index_")]
            refuse_repeats(names, source)
            size = 0
            # In small batches, since a repeated value is stored once and the totals miss that.
            for batch in file.iter_batches(64, columns=names, use_threads=False):
                if (size := size + batch.nbytes) > MAX_BYTES:
                    raise too_large
                records += batch.to_pylist(maps_as_pydicts="strict")
    except (pa.ArrowException, OSError, KeyError) as error:
        raise ValueError(f"{source} can't be read as Parquet ({error}). Save it again.") from error
    rows = [{name: _without_padding(value) for name, value in row.items()} for row in records]
    return from_records(rows, source, "row", range(1, len(rows) + 1))


def _without_padding(value: Any) -> Any:
    """Parquet gives each object in a column the keys of all, with null for those it lacked."""
    if isinstance(value, dict):
        return {key: _without_padding(item) for key, item in value.items() if item is not None}
    return [_without_padding(item) for item in value] if isinstance(value, list) else value

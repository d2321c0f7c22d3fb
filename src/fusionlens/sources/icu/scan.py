"""Stream the rows of a few items out of an event table of hundreds of millions.

DuckDB unzips and parses such a file on one thread. Here one thread unzips, several times as fast, while the others
parse, and only the rows that are kept are converted.
"""

import os
from collections import deque
from collections.abc import Collection, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from isal import igzip, isal_zlib
from pyarrow import csv

from fusionlens.errors import InputError
from fusionlens.progress import progress
from fusionlens.sources.mimic_tables import header

BLOCK_BYTES = 1 << 22
BATCH_ROWS = 100_000
_THREADS = min(os.cpu_count() or 1, 6)  # more would only wait for the one that unzips
_LONGEST_ROW = 1 << 20
_DAMAGE: Any = (OSError, EOFError, isal_zlib.error)  # isal's stubs declare its error as an instance


def rows_of_items(
    file: Path, columns: Mapping[str, pa.DataType], items: Collection[int], optional: Collection[str] = ()
) -> Iterator[pa.Table]:
    """The `columns` of the rows whose `itemid` is one of `items`, in one batch or more. Every row is checked."""
    names = header(file)
    if lacking := [name for name in columns if name not in names and name not in optional]:
        raise InputError(f"{file} has no column {', '.join(map(repr, lacking))}. Use the file as published.")
    schema, wanted = pa.schema(columns), pa.array(items, pa.int32())
    options = (
        csv.ReadOptions(column_names=names, use_threads=False),
        csv.ParseOptions(newlines_in_values=True),
        csv.ConvertOptions(
            column_types={**dict.fromkeys(columns, pa.binary()), "itemid": pa.int32()},
            include_columns=list(columns),
            include_missing_columns=True,
            null_values=[""],
            strings_can_be_null=True,
        ),
    )

    def parse(block: pa.Buffer) -> pa.Table:
        try:
            rows = csv.read_csv(block, *options)
        except pa.ArrowInvalid:  # its message would quote a patient's row
            raise InputError(f"{file} has a row that does not fit its header. Use the file as published.") from None
        rows = rows.filter(pc.is_in(rows["itemid"], wanted))
        return pa.table([_converted(rows[field.name], field, file) for field in schema], schema=schema)

    with ThreadPoolExecutor(_THREADS) as pool:
        waiting: deque[Future[pa.Table]] = deque()
        batch = schema.empty_table()
        for block in progress(_blocks(file), f"Reading {file.name}, in blocks of {BLOCK_BYTES >> 20} MB"):
            waiting.append(pool.submit(parse, block))
            if len(waiting) > 2 * _THREADS:
                batch = pa.concat_tables([batch, waiting.popleft().result()])
            if len(batch) >= BATCH_ROWS:
                yield batch
                batch = schema.empty_table()
        yield pa.concat_tables([batch, *(rest.result() for rest in waiting)])


def _blocks(file: Path) -> Iterator[pa.Buffer]:
    """Whole rows, in buffers that Arrow recycles: new memory for each would cost more than the unzipping."""
    try:
        with (igzip.open if file.suffix.lower() == ".gz" else open)(file, "rb") as stream:
            stream.readline()
            while stream.peek(1):
                block = pa.allocate_buffer(BLOCK_BYTES + _LONGEST_ROW)
                text = np.frombuffer(block, np.uint8)
                end = stream.readinto(text[:BLOCK_BYTES].data)
                quotes = sum(int(np.count_nonzero(part == ord('"'))) for part in np.array_split(text[:end], 32))
                while line := stream.readline(len(text) - end):
                    text[end : end + len(line)] = memoryview(line)
                    end, quotes = end + len(line), quotes + line.count(b'"')
                    if quotes % 2 == 0:  # or else this line break lies inside a cell
                        break
                if quotes % 2:
                    raise InputError(f"{file} has a quote that is never closed. Use the file as published.")
                yield block[:end]
    except _DAMAGE as error:
        raise InputError(f"{file} is damaged or cut short. Download it again.") from error


def _converted(cells: pa.ChunkedArray, field: pa.Field, file: Path) -> pa.ChunkedArray:
    try:
        return cells if cells.type == field.type else cells.cast(pa.string()).cast(field.type)
    except pa.ArrowInvalid:
        raise InputError(
            f"Column {field.name!r} of {file} holds a value of the wrong type. Use the file as published."
        ) from None

"""The interface of an open input file, common to all formats."""

import unicodedata
from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple

from duckdb import DuckDBPyRelation

from fastroot.core.errors import make_unknown_name_error


class InputFile(NamedTuple):
    """An open input. Queries refer to its columns by index, so that no column name enters SQL.

    Attributes:
        column_names: The name of each column.
        build_relation: Takes column indices, and returns a relation with at least those columns,
            named c0, c1, ... by index.
        non_numeric_types: By column index, the type of each column that cannot hold numbers.
        row_label_indices: The indices of the columns that store a data frame's index.
        delimiter: The field delimiter, or None unless the file is delimited text.
        line_offset: The number of lines above the first data row of delimited text.
        time_zones: By column index, the time zone of each zoned timestamp column. DuckDB replaces
            it with the local one.
        warnings: Messages about the file's contents, without its name.
        has_single_process: Whether a benchmark's rows are the rounds of one process.
    """

    column_names: list[str]
    build_relation: Callable[[list[int]], DuckDBPyRelation]
    non_numeric_types: Mapping[int, str] = frozendict()
    row_label_indices: Collection[int] = ()
    delimiter: str | None = None
    line_offset: int = 0
    time_zones: Mapping[int, str] = frozendict()
    warnings: Collection[str] = ()
    has_single_process: bool = False

    def find_columns(self, name: str) -> list[int]:
        """Return the indices of the columns named `name`: exactly, or else ignoring case."""
        for normalize in str, normalize_name:
            indices = [
                index
                for index, column_name in enumerate(self.column_names)
                if normalize(column_name) == normalize(name)
            ]
            if indices:
                break
        return indices

    def get_column_index(self, name: str) -> int:
        """Return the index of the column `name`. Raise ValueError unless exactly one matches."""
        indices = self.find_columns(name)
        if not indices:
            message = str(make_unknown_name_error("column", name, self.column_names))
            if "," in name:
                message += " For several keys, repeat --by."
            elif self.delimiter:
                message += " If the header is not the first line, pass --skip-rows."
            raise ValueError(message)
        if len(indices) > 1:
            raise ValueError(f"there are {len(indices)} columns named {name!r}. Rename one.")
        return indices[0]


def normalize_name(name: str) -> str:
    """Remove differences of case, surrounding whitespace and Unicode form (NFKC) from `name`."""
    return unicodedata.normalize("NFKC", name).strip().casefold()

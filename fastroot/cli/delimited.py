"""The reader for CSV and other delimited text."""

import csv
import glob
import os
import re
from itertools import chain, dropwhile, islice
from pathlib import Path
from typing import TextIO

from duckdb import DuckDBPyConnection

from fastroot.cli.arguments import Arguments
from fastroot.cli.input_file import InputFile
from fastroot.cli.summary_rows import reject_summary_rows

_DELIMITERS = ",;\t|"
_LOOKAHEAD_LINE_COUNT = 50
_CHUNK_CHARACTERS = 2**22
_TAIL_BYTES = 2**16
_MIN_LINE_BUFFER_BYTES = 2**21
_MAX_LINE_BYTES = 2**25
_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?")
# Starts with a literal newline, which is much faster to search for than a line anchor.
_EMPTY_ROW = re.compile(r"\n[ ,;\t|]+(?=\n|\Z)")


def open_delimited(
    stream: TextIO,
    connection: DuckDBPyConnection,
    temporary_path: Path,
    arguments: Arguments,
) -> InputFile:
    """Parse the header of `stream`, and copy its data rows to `temporary_path` for DuckDB.

    Every column is read as text. The parameters are those of `formats.open_file`.
    """
    csv.field_size_limit(_MAX_LINE_BYTES)
    lookahead = list(islice(stream, arguments.skip_after_header + _LOOKAHEAD_LINE_COUNT))
    lines = list(dropwhile(_is_blank, lookahead))
    line_offset = arguments.skip_rows + len(lookahead) - len(lines)
    if not lines:
        raise ValueError("the file is empty")
    if "\0" in lines[0]:  # UTF-16 that was decoded as UTF-8
        raise UnicodeError
    delimiter = _detect_delimiter(lines, arguments)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=delimiter != " ")
    names = [name.strip() for name in next(reader)]
    header_line_count = reader.line_num
    if arguments.header is None:
        _reject_numeric_header(names, next(filter(any, reader), []))
        _reject_title(names, lines, line_offset, arguments)
    if arguments.header is False:
        names = [""] * len(names)
        header_line_count = 0
    # --skip-after-header counts rows, and a quoted field can span several lines.
    reader = csv.reader(lines[header_line_count:], delimiter=delimiter)
    list(islice(filter(any, reader), arguments.skip_after_header))
    header_line_count += reader.line_num

    _copy_rows(lines[header_line_count:], stream, temporary_path)
    last_lines = _truncate_footer(temporary_path, arguments.skip_footer or 0)
    if arguments.skip_footer != 0:
        reject_summary_rows(last_lines, delimiter, arguments.decimal_mark)
    relation = connection.read_csv(
        glob.escape(str(temporary_path)),
        auto_detect=False,
        header=False,
        sep=delimiter,
        quotechar='"',
        escapechar='"',
        columns={f"c{index}": "VARCHAR" for index in range(len(names))},
        hive_partitioning=False,
        max_line_size=max(
            min(temporary_path.stat().st_size, _MAX_LINE_BYTES), _MIN_LINE_BUFFER_BYTES
        ),
    )
    if len(names) == 1:  # with one column, DuckDB reads an empty line as a row
        relation = relation.filter("c0 IS NOT NULL")
    # pandas writes its index as the only unnamed column, in the first position.
    has_row_labels = len(names) > 1 and not names[0] and all(names[1:])
    return InputFile(
        [name or f"column{number}" for number, name in enumerate(names, 1)],
        lambda _: relation,
        row_label_indices=[0] if has_row_labels else (),
        delimiter=delimiter,
        line_offset=line_offset + header_line_count,
    )


def _is_blank(line: str) -> bool:
    """Return whether `line` has only delimiters, quotes and spaces."""
    return not line.strip(_DELIMITERS + ' "\n')


def _detect_delimiter(lines: list[str], arguments: Arguments) -> str:
    """Return `--delimiter`, or else the delimiter that splits `lines` most consistently."""
    delimiter: str | None = arguments.delimiter
    if delimiter in ("\\t", "tab"):
        return "\t"
    if delimiter is not None:
        if len(delimiter) != 1:
            raise ValueError(f"--delimiter must be one character, not {delimiter!r}")
        return delimiter

    def compute_score(candidate: str) -> tuple[bool, int, int]:
        """Rank by splitting the header, then by rows of the header's width, then by that width."""
        widths = list(map(len, csv.reader(lines, delimiter=candidate)))
        return widths[0] > 1, widths.count(widths[0]), widths[0]

    delimiter = max(_DELIMITERS, key=compute_score)
    splits_header = compute_score(delimiter)[0]
    # Under a header of one column, decimal commas must not split the rows.
    return delimiter if splits_header or arguments.decimal != "," else ";"


def _reject_numeric_header(names: list[str], first_row: list[str]) -> None:
    """Raise ValueError if the header `names` is numeric wherever `first_row` is.

    If no named column of `first_row` is numeric, all of the nonempty `names` are tested.
    """
    numeric_column_names = [
        name
        for name, cell in zip(names, first_row, strict=False)
        if name and _NUMBER.fullmatch(cell.strip())
    ]
    if all(map(_NUMBER.fullmatch, numeric_column_names or filter(None, names))):
        raise ValueError(
            "the first row has numbers in the same columns as the second. "
            "Pass --no-header if it is data, or --header if it names the columns."
        )


def _reject_title(
    names: list[str], lines: list[str], line_offset: int, arguments: Arguments
) -> None:
    """Raise ValueError if the first of `lines`, with the fields `names`, is probably a title.

    A title has fewer fields than the real header, which is among the first 10 lines and above any
    number. `line_offset` is the number of lines in the file above `lines`.
    """
    for index, line in enumerate(lines[1:10], 1):
        if _is_blank(line):
            continue
        row = next(csv.reader([line], delimiter=_detect_delimiter(lines[index:], arguments)))
        fields = [field.strip() for field in row]
        if any(map(_NUMBER.fullmatch, fields)):
            return
        if sum(map(bool, fields)) > sum(map(bool, names)):
            raise ValueError(
                "there seems to be a title above the header. Pass --skip-rows "
                f"{line_offset + index} to start at the header, "
                "or --header if the first row is the header."
            )


def _copy_rows(lines: list[str], stream: TextIO, path: Path) -> None:
    """Write `lines` and the rest of `stream` to `path` as UTF-8, with empty rows as empty lines."""
    chunks = iter(lambda: stream.read(_CHUNK_CHARACTERS) + stream.readline(), "")
    with path.open("w", encoding="utf-8", newline="") as copy:
        for chunk in chain(lines, chunks):  # each starts at the start of a line
            copy.write(_EMPTY_ROW.sub("\n", "\n" + chunk)[1:])


def _truncate_footer(path: Path, line_count: int) -> list[str]:
    """Remove the last `line_count` nonempty lines of `path`.

    Returns:
        The nonempty lines at the end of what remains, from about `_TAIL_BYTES` or more.
    """
    with path.open("r+b") as file:
        start = file.seek(max(file.seek(0, os.SEEK_END) - _TAIL_BYTES * (1 + line_count), 0))
        lines = list(re.finditer(rb"[^\n]+", file.read()))
        kept_count = max(len(lines) - line_count, 0)
        if kept_count < len(lines):
            file.truncate(start + lines[kept_count].start())
    first_index = 1 if start else 0  # the read may have started inside a line
    return [line[0].decode(errors="replace") for line in lines[first_index:kept_count]]

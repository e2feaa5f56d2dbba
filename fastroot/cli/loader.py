"""Loading of all input files into one Arrow table. The first bytes of each give its format."""

import csv
import re
import shutil
import sys
import warnings
from pathlib import Path
from tempfile import TemporaryDirectory

import duckdb
import pyarrow as pa
from duckdb import DuckDBPyConnection
from pyarrow import DataType, Table

from fastroot.benchmarks.formats import GO_SIGNATURE
from fastroot.cli.arguments import Arguments
from fastroot.cli.benchmark_input import open_benchmarks
from fastroot.cli.columnar import open_columnar
from fastroot.cli.columns import read_columns
from fastroot.cli.delimited import open_delimited
from fastroot.cli.input_file import InputFile, normalize_name
from fastroot.cli.json_records import open_json
from fastroot.core.text_files import find_by_signature, open_text

# Each key is a regular expression for the file signature.
# The lookahead excludes a text header that starts with "PAR1".
_COLUMNAR_FORMATS = {rb"PAR1(?![\w ,;|\t\r\n.-])": "parquet", rb"ARROW1\0": "feather"}
_EXCEL_OR_ZIP_SIGNATURES = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"
# Records, or an array of numbers with nothing after it, which excludes a header such as "[ms],x".
_JSON_START = re.compile(r'\s*(\{\s*["}]|\[\s*[\[\]{]|\[[-+.,\w\s]*(\]\s*)?$)')


def load_files(
    arguments: Arguments, is_categorical: bool = False
) -> tuple[Table, list[tuple[str, ...]] | None, bool]:
    """Read and concatenate the required columns of `arguments.files`.

    Args:
        arguments: The command line. Columns are named as it spells them.
        is_categorical: Whether a statistic takes class labels, so that `-c` may select text.

    Returns:
        The table, the `columns` argument for `fastroot.table`, and whether `--compare file`
        compares the rounds of a single benchmark process.
    """
    file_names = arguments.files
    if len(set(file_names)) < len(file_names):
        raise ValueError("the same FILE is passed twice")
    if arguments.thousands == arguments.decimal_mark:
        raise ValueError("--thousands and --decimal must differ")
    # With several files, the key `file` holds their names.
    file_keys = [
        key for key in arguments.key_columns if key.lower() == "file" and len(file_names) > 1
    ]
    keys = [key for key in arguments.key_columns if key not in file_keys]
    tables: list[Table] = []
    has_single_process = False
    with TemporaryDirectory() as directory, _open_connection(directory) as connection:
        for index, file_name in enumerate(file_names):
            label = "standard input" if file_name == "-" else file_name
            file = None
            try:
                file = _open_file(file_name, connection, Path(directory, f"{index}.csv"), arguments)
                if not tables:
                    selections = [_split_selection(text, file) for text in arguments.columns or ()]
                    expected_names = [name for selection in selections for name in selection]
                table = read_columns(file, keys, expected_names, is_categorical, arguments)
            except (csv.Error, duckdb.Error, pa.ArrowException) as error:
                raise ValueError(f"{label}: {_describe_read_error(str(error), file)}") from None
            except ValueError as error:
                raise ValueError(f"{label}: {error}") from None
            has_single_process |= file.has_single_process and arguments.compare in file_keys
            for message in file.warnings:
                warnings.warn(f"{label}: {message}", stacklevel=1)
            if not len(table):
                raise ValueError(f"{label} has no rows below the header")
            value_names = [name for name in table.column_names if name not in keys]
            for name in value_names:
                if tables and name not in expected_names:
                    raise ValueError(
                        f"{label} has the numeric column {name!r}, but {file_names[0]} "
                        "does not. Select columns with -c."
                    )
            expected_names = value_names
            for key in file_keys:
                table = table.append_column(key, pa.repeat(file_name, len(table)))
            tables.append(table)
    table = _concatenate_tables(tables)
    for key in keys:
        _warn_about_similar_keys(key, table[key])
    return table, selections or None, has_single_process


def _open_connection(temporary_directory: str) -> DuckDBPyConnection:
    """Open an in-memory database that loads no extension and prints no progress bar."""
    connection = duckdb.connect(
        config={
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "temp_directory": temporary_directory,
        }
    )
    return connection.execute("SET enable_progress_bar = false")


def _split_selection(text: str, file: InputFile) -> tuple[str, ...]:
    """Split the value of a `-c` at its commas, unless it is the name of one column of `file`."""
    return (text,) if file.find_columns(text) else tuple(map(str.strip, text.split(",")))


def _concatenate_tables(tables: list[Table]) -> Table:
    """Concatenate `tables` in the first one's column order, with one type for each column."""
    schema = pa.schema(
        (name, _find_common_type([table[name].type for table in tables]))
        for name in tables[0].column_names
    )
    return pa.concat_tables(table.select(schema.names).cast(schema) for table in tables)


def _find_common_type(types: list[DataType]) -> DataType:
    """Return a common type for `types`.

    Timestamps that are all zoned or all naive get the finest unit and the first time zone. Other
    mixed types become text.
    """
    if len(set(types)) == 1:
        return types[0]
    if (
        all(map(pa.types.is_timestamp, types))
        and len({key_type.tz is None for key_type in types}) == 1
    ):
        unit = max((key_type.unit for key_type in types), key=["s", "ms", "us", "ns"].index)
        return pa.timestamp(unit, types[0].tz)
    return pa.string()


def _warn_about_similar_keys(name: str, column: pa.ChunkedArray) -> None:
    """Warn once if two values of the key `name` differ only in case, padding or Unicode form."""
    if column.type != pa.string():
        return
    first_spellings: dict[str, str] = {}
    for key in column.unique().drop_null().to_pylist():
        first_spelling = first_spellings.setdefault(normalize_name(key), key)
        if first_spelling != key:
            warnings.warn(
                f"column {name!r} has both {first_spelling!a} and {key!a}, which are distinct keys",
                stacklevel=1,
            )
            return


def _describe_read_error(message: str, file: InputFile | None) -> str:
    """Rewrite a reader's error `message` to refer to the input, not to its temporary copy.

    `file` is None if the error occurred while opening it.
    """
    line_match = re.search(r"Error on Line: (\d+)", message)
    if not (line_match and file):
        cause = re.sub(r'(in file )?"\S+\.csv"', "", message.splitlines()[0])
        return "the file cannot be read: " + cause
    location = f"line {int(line_match[1]) + file.line_offset}"
    if "Maximum line size" in message:
        return location + " is longer than the limit of 32 MB"
    if "Expected Number of Columns" not in message:
        return location + ": a quote is misplaced or unterminated"
    return (
        f"{location}: the field count differs from the header's {len(file.column_names)}. Pass "
        "--decimal , for decimal commas, --skip-rows for a title, --skip-footer for notes, "
        "or --delimiter."
    )


def _open_file(
    name: str, connection: DuckDBPyConnection, temporary_path: Path, arguments: Arguments
) -> InputFile:
    """Open an input with the reader for its format.

    Args:
        name: The path of a file, a pipe or a Parquet directory, or "-" for standard input.
        connection: The connection that will query the input.
        temporary_path: An unused path for a copy of the input.
        arguments: The command line, for its text input flags.

    Raises:
        ValueError: If the contents are invalid. The caller adds the file's name to the message.
    """
    is_stdin = name == "-"
    path = Path(name)
    if not is_stdin and path.is_dir():
        return open_columnar(path, "parquet", connection)
    if is_stdin or not path.is_file():
        path = temporary_path.with_suffix(".stream")  # a pipe cannot be read twice
        with sys.stdin.buffer if is_stdin else open(name, "rb") as pipe, path.open("wb") as copy:
            shutil.copyfileobj(pipe, copy)
    with path.open("rb") as file:
        signature = file.read(8)
    if signature.startswith(_EXCEL_OR_ZIP_SIGNATURES):
        raise ValueError("the file is an Excel workbook or an archive. Save it as CSV.")
    if file_format := find_by_signature(_COLUMNAR_FORMATS, signature):
        return open_columnar(path, file_format, connection)
    with path.open("rb") as file, open_text(file, arguments.encoding) as stream:
        for _ in range(arguments.skip_rows):
            if not stream.readline():
                break
        start = stream.tell()
        head = stream.read(4096)
        stream.seek(start)
        if GO_SIGNATURE.search(head):
            return open_benchmarks(stream.read(), connection, arguments)
        open_stream = open_json if _JSON_START.match(head) else open_delimited
        return open_stream(stream, connection, temporary_path, arguments)

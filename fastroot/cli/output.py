"""Formatting of the results, and writing to files and standard output."""

import csv
import json
import math
import os
import re
import shutil
import sys
from contextlib import ExitStack
from io import StringIO
from pathlib import Path
from uuid import uuid4

from fastroot.results.display import Row, format_markdown_table, format_text_table

_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
_FORMULA_PREFIXES = "=", "+", "-", "@", "\t", "\r"


def infer_text_format(path: str | None) -> str:
    """Return the `--format` that the extension of `path` implies, by default "table"."""
    extension = Path(path or "").suffix.lower()
    if extension in (".parquet", ".feather", ".jsonl", ".tsv", ".xlsx", ".xls", ".gz"):
        raise ValueError(f"cannot write {extension} files. Use .csv, .json, .md or .txt for -o.")
    return {".csv": "csv", ".json": "json", ".md": "markdown"}.get(extension, "table")


def infer_image_format(path: str) -> str:
    """Return the Matplotlib format that the extension of `path` implies."""
    image_format = Path(path).suffix.lower()[1:]
    if image_format not in ("png", "svg", "pdf", "jpg", "jpeg"):
        raise ValueError(f"--plot takes a file that ends in .png, .svg, .pdf or .jpg, not {path!r}")
    return image_format


def sort_rows(rows: list[Row], keys: list[str]) -> list[Row]:
    """Sort by the columns `keys`: numeric text by value ("2" before "10"), other text, nulls."""

    def get_sort_key(value: object) -> tuple[object, ...]:
        if isinstance(value, str):
            return (0, float(value), value) if _NUMBER.fullmatch(value) else (1, value)
        is_null = value is None or value != value
        return (2,) if is_null else (0, value)

    return sorted(rows, key=lambda row: [get_sort_key(row[key]) for key in keys])


def format_rows(rows: list[Row], text_format: str) -> str:
    """Format `rows` in one of the choices of `--format`."""
    if text_format == "table":
        return format_text_table(rows)
    if text_format == "markdown":
        return format_markdown_table(rows)
    if text_format == "json":
        records = ({name: _to_json_value(row[name]) for name in row} for row in rows)
        lines = (json.dumps(record, default=str, ensure_ascii=False) for record in records)
        return "[\n" + ",\n".join(lines) + "\n]\n"
    buffer = StringIO()
    csv.writer(buffer, lineterminator="\n").writerows(
        map(_to_csv_value, cells) for cells in (rows[0], *map(dict.values, rows))
    )
    return buffer.getvalue()


def _to_json_value(value: object) -> object:
    """Replace NaN with null and infinities with strings, since JSON has neither."""
    if isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else str(value)
    return value


def _to_csv_value(value: object) -> object:
    """Replace NaN with an empty cell, and escape text that a spreadsheet would run as a formula."""
    if (
        isinstance(value, str)
        and value.startswith(_FORMULA_PREFIXES)
        and not _NUMBER.fullmatch(value)
    ):
        return "'" + value
    return "" if value != value else value


def write_stdout(content: bytes) -> None:
    """Write `content` to standard output. A closed pipe (`| head`) leaves the exit status alone."""
    try:
        sys.stdout.flush()
        sys.stdout.buffer.write(content)
        sys.stdout.flush()
    except BrokenPipeError:  # the flush at exit would fail again
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def check_output_paths(output_names: list[str | None], input_names: list[str]) -> None:
    """Check that the outputs are distinct files in existing directories, and are not inputs."""
    paths = [Path(name) for name in output_names if name is not None]
    if len(set(map(Path.resolve, paths))) < len(paths):
        raise ValueError("-o and --plot name the same file")
    for path in paths:
        if path.is_dir():
            raise ValueError(f"cannot write {path}: it is a directory")
        if not path.resolve().parent.is_dir():
            raise ValueError(f"cannot write {path}: its directory does not exist")
        if path.is_file() and any(_is_input(path, name) for name in input_names):
            raise ValueError(f"{path} is an input, and would be overwritten")


def _is_input(path: Path, input_name: str) -> bool:
    """Return whether the file `path` is the input `input_name`, or is in that directory."""
    if input_name == "-":
        return os.path.samestat(path.stat(), os.fstat(sys.stdin.fileno()))
    return path.resolve().is_relative_to(Path(input_name).resolve()) or path.samefile(input_name)


def write_files_atomically(contents: dict[str, bytes]) -> None:
    """Write `contents`, by file name, to temporary files, and rename them once all are complete."""
    with ExitStack() as cleanup:
        temporary_paths = {}
        for name, content in contents.items():
            path = Path(name)
            if path.exists() and not path.is_file():  # a device or a pipe
                path.write_bytes(content)
                continue
            path = path.resolve()
            temporary_path = path.with_name(f".{uuid4().hex}.tmp")
            temporary_paths[path] = temporary_path
            cleanup.callback(temporary_path.unlink, missing_ok=True)
            try:
                temporary_path.write_bytes(content)
            except OSError as error:
                raise OSError(error.errno, error.strerror, name) from None
            if path.exists():
                shutil.copymode(path, temporary_path)
        for path, temporary_path in temporary_paths.items():
            temporary_path.replace(path)

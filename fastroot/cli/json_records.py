"""The reader for JSON records and JSON Lines."""

import json
import shutil
from collections import Counter, defaultdict
from pathlib import Path
from typing import TextIO

from duckdb import DuckDBPyConnection, DuckDBPyRelation

from fastroot.benchmarks.formats import find_json_parser
from fastroot.cli.arguments import Arguments
from fastroot.cli.benchmark_input import open_benchmarks
from fastroot.cli.input_file import InputFile, normalize_name
from fastroot.cli.number_parsing import format_sql_literals

# The range of DuckDB's limit on the size of one JSON value.
_MIN_OBJECT_BYTES = 2**24
_MAX_OBJECT_BYTES = 2**31

# The keys that lead from a record to one of its fields.
type FieldPath = tuple[str, ...]


def open_json(
    stream: TextIO,
    connection: DuckDBPyConnection,
    temporary_path: Path,
    arguments: Arguments,
) -> InputFile:
    """Open JSON that holds records, scalars or benchmark results.

    The parameters are those of `formats.open_file`.
    """
    with temporary_path.open("w", encoding="utf-8") as copy:
        shutil.copyfileobj(stream, copy)
    file_size = temporary_path.stat().st_size
    with temporary_path.open("rb") as file:
        is_array = file.read(4096).lstrip().startswith(b"[")
        file.seek(max(file_size - 4096, 0))
        if file.read().rstrip().endswith(b","):  # DuckDB would accept the incomplete array
            raise ValueError("the file ends in a comma, so it seems to be truncated")
    object_size = min(max(file_size + 1, _MIN_OBJECT_BYTES), _MAX_OBJECT_BYTES)
    records = connection.sql(
        f"FROM read_json_objects({format_sql_literals([str(temporary_path)])}, "
        f"format = 'auto', maximum_object_size = {object_size})"
    )
    [(record_count, non_object_count, is_all_scalars)] = records.aggregate(
        "count(*), count_if(json_type(json) != 'OBJECT'), "
        "bool_and(json_type(json) NOT IN ('OBJECT', 'ARRAY'))"
    ).fetchall()
    if not record_count:
        raise ValueError("the file has no records")
    if is_all_scalars:
        return InputFile(["column1"], lambda _: records.project("json->>'$' AS c0"))
    if non_object_count:
        raise ValueError(
            'expected records such as {"name": "a", "ms": 1.5}, but found other values'
        )
    [(first_record,)] = records.project("json").limit(1).fetchall()
    if not is_array and _is_benchmark_document(first_record):
        return open_benchmarks(temporary_path.read_text("utf-8"), connection, arguments)
    if record_count == 1 and not is_array:
        _check_single_record(records)
    return _open_records(records)


def _is_benchmark_document(text: str) -> bool:
    """Return whether the JSON object `text` is the output of a benchmark tool."""
    try:
        return find_json_parser(json.loads(text)) is not None
    except json.JSONDecodeError:  # DuckDB accepts more, such as trailing commas
        return False


def _open_records(records: DuckDBPyRelation) -> InputFile:
    """Open JSON objects with a column for each field. Nested fields get dotted names."""
    paths, ambiguous_paths = _find_field_paths(records)
    if not paths:
        raise ValueError("the file has only empty records")
    names = list(map(".".join, paths))

    def build_relation(indices: list[int]) -> DuckDBPyRelation:
        for index in indices:
            if any(paths[index][: len(prefix)] == prefix for prefix in ambiguous_paths):
                raise ValueError(
                    f"the file repeats the name {names[index]!r}, or spells it in several ways"
                )
        pointers = format_sql_literals(_format_json_pointer(paths[index]) for index in indices)
        return records.project(f"json_extract_string(json, [{pointers}]) AS fields").project(
            ", ".join(f"fields[{number}] AS c{index}" for number, index in enumerate(indices, 1))
        )

    return InputFile(names, build_relation)


def _check_single_record(document: DuckDBPyRelation) -> None:
    """Reject a top-level object that holds whole columns, as arrays or as objects keyed by row."""
    [(keys, types)] = document.project("json_keys(json), json_type(json, '$.*')").fetchall()
    if "ARRAY" in types or set(types) == {"OBJECT"}:
        raise ValueError(
            f"the file is one object, with the keys {keys[:5]}. Pass a list of records, "
            "one record on each line, or the JSON of a benchmark tool."
        )


def _find_field_paths(records: DuckDBPyRelation) -> tuple[list[FieldPath], set[FieldPath]]:
    """List the fields of `records` that hold values rather than objects, at every depth.

    Returns:
        Their paths, and the paths of the keys that an object repeats, or that records spell in
        different cases. Reading a field at or below one of those would lose values.
    """
    types_by_path = defaultdict(set)
    ambiguous_paths = set()
    objects = records.project("[]::VARCHAR[] AS path, json")
    while True:
        signatures = (
            objects.project(
                "path, json_keys(json) AS keys, list_transform(json_type(json, '$.*'), "
                "lambda type: if(type IN ('OBJECT', 'NULL'), type, 'VALUE')) AS types"
            )
            .distinct()
            .order("path, len(keys) DESC, keys")
            .fetchall()
        )
        for parent, keys, types in signatures:
            for key, json_type in zip(keys, types, strict=True):
                types_by_path[*parent, key].add(json_type)
        ambiguous_paths |= _find_ambiguous_paths(signatures)
        if not any("OBJECT" in types for _, _, types in signatures):
            break
        objects = objects.project(
            "list_append(path, unnest(json_keys(json))) AS path, "
            "unnest(json_extract(json, '$.*')) AS json"
        ).filter("json_type(json) = 'OBJECT'")
    paths = [
        path for path, types in types_by_path.items() if "VALUE" in types or "OBJECT" not in types
    ]
    return paths, ambiguous_paths


def _find_ambiguous_paths(signatures: list[tuple[list[str], ...]]) -> set[FieldPath]:
    """Find the keys that an object repeats, or spells differently from another object.

    Each of `signatures` starts with an object's path and its keys.
    """
    spellings = defaultdict(set)
    for parent, keys, _ in signatures:
        for key in keys:
            spellings[*parent, normalize_name(key)].add((*parent, key))
    ambiguous_paths = set()
    for parent, keys, _ in signatures:
        counts = Counter((*parent, key) for key in keys)
        for path, count in counts.items():
            variants = spellings[*parent, normalize_name(path[-1])]
            if count > 1 or not variants <= counts.keys():
                ambiguous_paths |= variants
    return ambiguous_paths


def _format_json_pointer(path: FieldPath) -> str:
    """Write `path` as in RFC 6901."""
    return "".join("/" + key.replace("~", "~0").replace("/", "~1") for key in path)

"""The columns that users see: those of `table`, and of `Result.to_frame`."""

from collections.abc import Sequence
from typing import Any

import numpy as np
lazy import narwhals.stable.v2 as nw

from fastroot.core.arrays import Array
from fastroot.core.options import Options
from fastroot.inference.interval_table import IntervalTable
from fastroot.inference.messages import FLAG_MASKS
from fastroot.inference.multiplicity import apply_benjamini_hochberg
from fastroot.inputs.conversion import WrappedFrame, WrappedSeries

COLUMN_ORDER = (
    *("column", "statistic", "term", "contrast", "n", "n_control", "n_clusters", "n_missing"),
    *("treatment_estimate", "control_estimate", "estimate", "low", "high", "standard_error"),
    *("p_value", "n_resamples", "method", "flags"),
)


def select_output_columns(
    table: IntervalTable, options: Options, has_p_values: bool
) -> dict[str, Array]:
    """Return the columns of `table` that apply to this call, in `COLUMN_ORDER`."""
    columns = {name: table.get_column(name) for name in COLUMN_ORDER}
    if options.adjust == "fdr":
        columns["p_value"] = apply_benjamini_hochberg(columns["p_value"])
    columns["n_resamples"] = np.full(table.row_count, options.n_resamples)
    distinct_bits, codes = np.unique(table.get_column("flag_bits"), return_inverse=True)
    flag_lists = [
        ",".join(flag for flag, mask in FLAG_MASKS.items() if bits & mask) for bits in distinct_bits
    ]
    columns["flags"] = np.array(flag_lists, object)[codes]
    is_comparison = "n_control" in table.columns
    is_included = {
        **dict.fromkeys(("n_control", "treatment_estimate", "control_estimate"), is_comparison),
        "term": any(term is not None for term in columns["term"]),
        "contrast": "contrast" in table.columns,
        "n_clusters": "n_clusters" in table.columns,
        "p_value": has_p_values,
        "n_resamples": options.adjust is not None,
    }
    return {name: values for name, values in columns.items() if is_included.get(name, True)}


def build_frame(
    columns: dict[str, Array], backend: Any, keys: Sequence[WrappedSeries] = ()
) -> WrappedFrame:
    """Return a frame of `backend`: the `keys` of a table, and then `columns`.

    A key that has the name of an output column gets the suffix `_key`.
    """
    series = {name: _build_series(name, values, backend) for name, values in columns.items()}
    frame = nw.from_dict(series, backend=backend)
    if not keys:
        return frame
    reserved_names = {*COLUMN_ORDER} - ({"term", "contrast", "n_resamples"} - columns.keys())
    key_frames = [
        nw.maybe_reset_index(
            key.alias(f"{key.name}_key") if key.name in reserved_names else key
        ).to_frame()
        for key in keys
    ]
    return nw.concat([*key_frames, frame], how="horizontal")


def _build_series(name: str, values: Array, backend: Any) -> WrappedSeries:
    if values.dtype.kind not in "OU":
        return nw.new_series(name, values, backend=backend)
    strings = values.tolist()
    # Narwhals would turn None into the text "None" in a pandas string column.
    is_inferred = None in strings and str(backend) == "pandas"
    return nw.new_series(name, strings, None if is_inferred else nw.String, backend=backend)

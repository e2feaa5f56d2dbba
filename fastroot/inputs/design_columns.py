"""Validation and encoding of `counts`, `weights`, `strata`, `clusters` and `block_length`.

For a total, groups and arms are domains: random-size subsets of one sample.
"""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from fastroot.core.arrays import Array, Floats, Integers
from fastroot.core.options import BlockLength, is_number
from fastroot.inputs.conversion import Names, NativeData, NativeSeries, check_same_index, to_floats
from fastroot.inputs.encoding import (
    combine_codes,
    count_codes,
    encode_jointly,
    encode_labels,
    find_first_rows,
    get_distinct_labels,
)

MAX_OBSERVATIONS = 10**15
_LABEL_ARGUMENTS = {"strata", "clusters"}

# The values of `counts`, `weights`, `strata` and `clusters` that are not None, by name.
type DesignArguments = dict[str, NativeData]


class DesignColumns(NamedTuple):
    """The validated design arguments of one arm.

    Attributes:
        counts: Each row's frequency.
        strata: Each row's stratum code.
        clusters: Each row's cluster code. The codes are in stratum order.
        weights: Each row's sampling weight.
        block_length: The mean block length of the stationary bootstrap.
        stratum_sizes: For a survey or a total, the number of sampling units in each stratum of the
            whole sample. A group of rows is resampled from all of these units.
        has_shared_cluster_codes: Whether both arms number their sampling units in the same way.
        is_domain: Whether the statistic is a total. Arms with shared cluster codes are then drawn
            together from all sampling units.
    """

    counts: Floats | None = None
    strata: Integers | None = None
    clusters: Integers | None = None
    weights: Floats | None = None
    block_length: BlockLength = None
    stratum_sizes: Integers | None = None
    has_shared_cluster_codes: bool = False
    is_domain: bool = False

    @property
    def has_row_columns(self) -> bool:
        """Whether any per-row array is present, so that equally large groups differ in design."""
        has_labels = self.strata is not None or self.clusters is not None
        return has_labels or self.counts is not None or self.weights is not None

    def replace_column(self, name: str, values: Any) -> DesignColumns:
        """Return a copy in which the per-row array `name` is `values`."""
        return self._replace(**{name: values})


# The columns of the only sample, or of the treatment and the control.
type ArmColumns = list[DesignColumns]

NO_DESIGN = DesignColumns()


def validate_designs(
    arguments: DesignArguments, arms: Sequence[tuple[NativeData, int]], block_length: BlockLength
) -> ArmColumns:
    """Validate and encode the design arguments of each arm.

    Args:
        arguments: One entry per row in each value. With two arms, each value is a pair
            (treatment, control), in which either may be None.
        arms: Each arm's data, whose pandas index the arguments must share, and its row count.
        block_length: The user's `block_length`.
    """
    if not arguments:
        return [DesignColumns(block_length=_validate_block_length(block_length))] * len(arms)
    if len(arms) == 1:
        design = _validate_design(arguments, *arms[0], block_length)
        return _encode_survey_units([design._replace(has_shared_cluster_codes=True)])
    for name, pair in arguments.items():
        if not isinstance(pair, tuple | list) or len(pair) != 2:
            raise ValueError(
                f"independent samples take {name} as a pair: (for the treatment, for the control)"
            )
    treatment, control = (
        {name: pair[index] for name, pair in arguments.items() if pair[index] is not None}
        for index in (0, 1)
    )
    designs = [
        _validate_design(treatment, *arms[0], block_length),
        _validate_design(control, *arms[1], block_length),
    ]
    label_names = treatment.keys() & _LABEL_ARGUMENTS
    if "clusters" in label_names and label_names == control.keys() & _LABEL_ARGUMENTS:
        # Arms with a cluster in common are resampled together.
        shared = designs
        for name in label_names:
            shared = _encode_column_jointly(shared, name, arguments[name])
        shared = _encode_survey_units(shared)
        if np.isin(shared[0].clusters, shared[1].clusters).any():  # type: ignore[arg-type]
            return shared
    return [_encode_survey_units([design])[0] for design in designs]


def concatenate_arms(arrays: Iterable[Any]) -> Array:
    """Concatenate the `arrays` of all arms. A single array is not copied."""
    first, *others = arrays
    return np.concatenate([first, *others]) if others else np.asarray(first)


def _validate_design(
    arguments: DesignArguments, data: NativeData, row_count: int, block_length: BlockLength
) -> DesignColumns:
    """Validate and encode the `arguments` of one arm, whose `data` has `row_count` rows."""
    exclusive_names = [name for name in arguments if name != "weights"]
    if block_length is not None:
        exclusive_names.append("block_length")
    if len(exclusive_names) > 1 and set(exclusive_names) != _LABEL_ARGUMENTS:
        raise ValueError(
            f"{' and '.join(exclusive_names)} do not combine; only clusters go within strata, "
            "and weights with any design"
        )
    columns: dict[str, Any] = {}
    for name, value in arguments.items():
        is_string = isinstance(value, str)
        if is_string or not hasattr(value, "__len__"):
            hint = (
                f" Pass the column itself, as frame[{value!r}], or use table." if is_string else ""
            )
            raise TypeError(f"{name} must hold one entry for each row, not {value!r}.{hint}")
        if len(value) != row_count:
            raise ValueError(
                f"{name} has {len(value):,} entries, but the data has {row_count:,} rows"
            )
        check_same_index([data, value], f"the data and {name}")
        validate = _validate_labels if name in _LABEL_ARGUMENTS else _validate_counts_or_weights
        columns[name] = validate(value, name)
    return DesignColumns(**columns, block_length=_validate_block_length(block_length))


def _encode_column_jointly(
    designs: ArmColumns, name: str, arm_labels: Sequence[NativeData]
) -> ArmColumns:
    """Renumber the column `name` so that equal `arm_labels` have equal codes in both `designs`."""
    arm_codes = [getattr(design, name) for design in designs]
    joint_codes, _ = encode_jointly(
        [
            get_distinct_labels(labels, codes, count_codes(codes))
            for labels, codes in zip(arm_labels, arm_codes, strict=True)
        ]
    )
    return [
        design.replace_column(name, mapping[codes])._replace(has_shared_cluster_codes=True)
        for design, mapping, codes in zip(designs, joint_codes, arm_codes, strict=True)
    ]


def _encode_survey_units(designs: ArmColumns) -> ArmColumns:
    """Number the clusters of all `designs` in stratum order, and set `stratum_sizes`.

    This applies only to a survey: a design with at least two of strata, clusters and weights.
    """
    first = designs[0]
    if sum(column is not None for column in (first.strata, first.clusters, first.weights)) < 2:
        return designs
    if first.clusters is None:  # so there is one arm
        return [first._replace(stratum_sizes=np.bincount(np.asarray(first.strata)))]
    clusters = concatenate_arms(design.clusters for design in designs)
    stratum_sizes = np.array([count_codes(clusters)])
    if first.strata is not None:
        strata = concatenate_arms(design.strata for design in designs)
        clusters, cluster_count = combine_codes(strata, clusters, stratum_sizes[0])
        stratum_sizes = np.bincount(strata[find_first_rows(clusters, cluster_count)])
    arm_clusters = np.split(clusters, [len(first.clusters)])
    return [
        design._replace(clusters=codes, stratum_sizes=stratum_sizes)
        for design, codes in zip(designs, arm_clusters, strict=False)
    ]


def _validate_block_length(block_length: Any) -> BlockLength:
    """Return `block_length` as None, "auto" or a float of at least 1."""
    if block_length is None:
        return None
    if isinstance(block_length, str) and block_length.lower() == "auto":
        return "auto"
    if not is_number(block_length) or not block_length >= 1:
        raise ValueError(
            f'block_length must be "auto" or a number of at least 1, not {block_length!r}'
        )
    return float(block_length)


def _validate_counts_or_weights(argument: NativeData, name: str) -> Floats:
    """Return `argument` as finite, nonnegative floats, which are integers if `name` is "counts"."""
    values = to_floats(argument, name)
    if values.ndim != 1:
        raise ValueError(f"{name} must have one dimension, not the shape {values.shape}")
    is_counts = name == "counts"
    masks = {"missing": np.isnan(values), "negative": values < 0, "infinite": np.isinf(values)}
    if is_counts:
        masks["fractional"] = values % 1 > 0
    for defect, mask in masks.items():
        if mask.any():
            index = mask.argmax()
            message = (
                f"{name} must be {'whole' if is_counts else 'finite'} numbers of 0 or more, "
                f"but entry {index} is {defect} ({values[index]})"
            )
            if defect == "fractional":
                message += ". Counts are not sampling weights: pass those as weights"
            raise ValueError(message)
    maximum = values.max(initial=0)
    if is_counts:
        if values.sum() > MAX_OBSERVATIONS:
            raise ValueError(f"counts add up to more than the limit of {MAX_OBSERVATIONS:.0e}")
    elif maximum and not 1e-70 < maximum < 1e70:
        raise ValueError("the largest of the weights must be between 1e-70 and 1e70. Rescale them.")
    return values


def _validate_labels(labels: NativeData, name: str) -> Integers:
    """Return the codes of the stratum or cluster `labels`, of which none may be missing."""
    codes, count = encode_labels(labels, name)
    missing_rows = np.flatnonzero(codes == count)
    if missing_rows.size:
        raise ValueError(
            f"{name} has {missing_rows.size:,} missing labels, the first at position "
            f"{missing_rows[0]}. Drop those rows or give them a label."
        )
    return codes


class WholeFrame(NamedTuple):
    """The properties of a whole data frame on which the totals in one partition depend.

    Attributes:
        unit_counts: The number of sampling units by stratum label, which is None without strata.
        has_equal_groups: Whether all groups have the same row count.
        stratum_labels: The partition's stratum labels, in the order of their codes.
    """

    unit_counts: Mapping[Hashable, int]
    has_equal_groups: bool
    stratum_labels: Names = (None,)

    def select_strata(self, labels: NativeSeries, codes: Integers) -> WholeFrame:
        """Return a copy for the partition whose stratum `labels` are encoded as `codes`."""
        distinct_labels = get_distinct_labels(labels, codes, count_codes(codes))
        return self._replace(stratum_labels=tuple(distinct_labels))

    @property
    def stratum_sizes(self) -> Integers:
        """The whole frame's number of sampling units in each of the partition's strata."""
        return np.array([self.unit_counts[label] for label in self.stratum_labels], np.int64)


def build_domain_design(columns: DesignColumns, row_count: int) -> DesignColumns:
    """Mark `columns`, of `row_count` rows, as a domain design, and set its `stratum_sizes`."""
    if columns.stratum_sizes is not None:
        stratum_sizes = columns.stratum_sizes
    elif columns.strata is not None:
        stratum_sizes = np.bincount(columns.strata)
    else:
        stratum_sizes = np.array([_count_units(columns, row_count)])
    return columns._replace(stratum_sizes=stratum_sizes, is_domain=True)


def pool_arm_designs(arms: ArmColumns, row_counts: list[int]) -> ArmColumns:
    """Return the domain designs of a treatment and a control that are separate samples.

    Their sampling units are pooled, unless strata fix the size of an arm.
    """
    if any(arm.strata is not None for arm in arms):
        return list(map(build_domain_design, arms, row_counts, strict=True))
    # Arms that are drawn together need the same columns, so an absent one becomes all ones.
    for name in ("weights", "counts"):
        if any(getattr(arm, name) is not None for arm in arms):
            arms = [
                arm.replace_column(name, np.ones(row_count)) if getattr(arm, name) is None else arm
                for arm, row_count in zip(arms, row_counts, strict=True)
            ]
    unit_counts = list(map(_count_units, arms, row_counts, strict=True))
    if arms[0].has_shared_cluster_codes:
        unit_counts = [max(unit_counts)]
    elif any(arm.clusters is not None for arm in arms):
        if arms[0].counts is not None:
            raise ValueError(
                "a comparison of totals pools both samples, so it cannot take counts for one and "
                "clusters for the other. Repeat the rows that have counts."
            )
        # Without clusters, each row is one. The control's codes follow the treatment's.
        treatment_clusters, control_clusters = (
            np.arange(row_count) if arm.clusters is None else arm.clusters
            for arm, row_count in zip(arms, row_counts, strict=True)
        )
        arms = [
            arms[0]._replace(clusters=treatment_clusters),
            arms[1]._replace(clusters=control_clusters + unit_counts[0]),
        ]
    stratum_sizes = np.array([sum(unit_counts)])
    return [
        arm._replace(stratum_sizes=stratum_sizes, is_domain=True, has_shared_cluster_codes=True)
        for arm in arms
    ]


def _count_units(columns: DesignColumns, row_count: int) -> int:
    """Return the number of clusters or, without clusters, of observations."""
    if columns.clusters is not None:
        return count_codes(columns.clusters)
    return row_count if columns.counts is None else int(columns.counts.sum())

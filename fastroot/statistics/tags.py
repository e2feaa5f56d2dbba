"""The mathematical properties that a statistic declares."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True, slots=True)
class StatisticTags:
    """Properties from which reducers and interval rules derive their behavior.

    Attributes:
        smooth: It has an influence function, and so a standard error in each resample.
        rank_based: It depends on the data mostly through their order.
        extensive: It is a total, which grows with the row count. A user's function is probed.
        extreme: It is a minimum or a maximum, for which the bootstrap is inconsistent.
        shift_equivariance: The effect of adding a constant to its variables. An "equivariant"
            statistic shifts by that constant, an "invariant" one does not change, and a
            "jointly_invariant" one does not change if every variable gets the same constant.
        homogeneity_degree: The k for which T(c x) = c^k T(x), if there is one.
        scales_by_variable: That identity also holds with a separate c for each variable.
        categorical: Its variables are class labels.
        tail_sensitive: Its variance is infinite for heavy-tailed data.
        moment_order: The highest power of its first feature whose mean it uses.
        high_leverage: One row can determine much of the estimate.
        regression: Its outputs are regression coefficients, which `table` tests against 0.
        divergent: It is infinite, and so reported as undefined, for some ordinary samples.
        uses_row_count: It reads the sample size, as a `ddof` correction does.
        quotient: It is the mean of its first feature divided by that of its second.
        uses_trace: It reads the trace of the covariance matrix.
    """

    smooth: bool = False
    rank_based: bool = False
    extensive: bool = False
    extreme: bool = False
    shift_equivariance: Literal["equivariant", "invariant", "jointly_invariant"] | None = None
    homogeneity_degree: int | None = None
    scales_by_variable: bool = False
    categorical: bool = False
    tail_sensitive: bool = False
    moment_order: int = 1
    high_leverage: bool = False
    regression: bool = False
    divergent: bool = False
    uses_row_count: bool = False
    quotient: bool = False
    uses_trace: bool = False

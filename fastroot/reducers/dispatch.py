"""The reducer class of each class of statistics."""

from collections.abc import Callable
from functools import cache

from fastroot.design.samples import Sample
from fastroot.reducers.base import GenericReducer, Reducer
from fastroot.reducers.eigenvalues import EigenvalueReducer
from fastroot.reducers.functions import FunctionReducer
from fastroot.reducers.generalized_linear import GeneralizedLinearReducer
from fastroot.reducers.least_squares import LeastSquaresReducer
from fastroot.reducers.moments import MomentReducer
from fastroot.reducers.quantiles import QuantileReducer
from fastroot.reducers.rank_statistics import (
    AucReducer,
    AveragePrecisionReducer,
    SpearmanReducer,
    TrimmedMeanReducer,
)
from fastroot.reducers.sparse_classes import ClassMetricReducer
from fastroot.reducers.traced import TracedMomentReducer, TracedReducer
from fastroot.statistics.families import (
    MomentStatistic,
    QuantileStatistic,
    SpectrumStatistic,
    Statistic,
)
from fastroot.statistics.functions import FunctionStatistic
from fastroot.statistics.generalized_linear import GeneralizedLinearModel
from fastroot.statistics.metrics import ClassStatistic
from fastroot.statistics.rank_statistics import Auc, AveragePrecision, Spearman, TrimmedMean
from fastroot.statistics.regression import LeastSquares
from fastroot.statistics.tracing.statistics import TracedMoments, TracedQuantiles, TracedStatistic

_REDUCER_CLASSES: dict[type, type[Reducer]] = {
    Statistic: GenericReducer,
    MomentStatistic: MomentReducer,
    ClassStatistic: ClassMetricReducer,
    SpectrumStatistic: EigenvalueReducer,
    QuantileStatistic: QuantileReducer,
    TrimmedMean: TrimmedMeanReducer,
    Auc: AucReducer,
    AveragePrecision: AveragePrecisionReducer,
    Spearman: SpearmanReducer,
    LeastSquares: LeastSquaresReducer,
    GeneralizedLinearModel: GeneralizedLinearReducer,
    FunctionStatistic: FunctionReducer,
    TracedStatistic: TracedReducer,
    TracedMoments: TracedMomentReducer,
    TracedQuantiles: QuantileReducer,
}


def _find_reducer_class(statistic_class: type) -> type[Reducer]:
    """Return the reducer class of the nearest base of `statistic_class` that has one."""
    return next(filter(None, map(_REDUCER_CLASSES.get, statistic_class.__mro__)))


get_reducer_class: Callable[[type], type[Reducer]] = cache(_find_reducer_class)


def create_reducer(statistic: Statistic, sample: Sample) -> Reducer:
    """Return the reducer of `statistic` for `sample`."""
    return get_reducer_class(type(statistic)).create(statistic, sample)

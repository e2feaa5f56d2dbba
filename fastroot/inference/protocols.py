"""What inference needs from the layers that resample, which it does not import."""

from typing import Protocol

from fastroot.design.replicates import DeviationFunction, Flags, InfluenceShape, JackknifeMoments
from fastroot.design.samples import LeadingRows, Sample
from fastroot.design.sampling_design import VarianceCorrection
from fastroot.statistics.families import Statistic


class ResampledArm(Protocol):
    """One sample with the statistic that was bound to it. Every reducer is one."""

    @property
    def statistic(self) -> Statistic: ...

    @property
    def sample(self) -> Sample: ...

    @property
    def features(self) -> Sample:
        """The per-row quantities whose moments define the statistic, or else `sample`."""

    @property
    def variance_correction(self) -> VarianceCorrection: ...

    def compute_influence_shape(self) -> InfluenceShape | None:
        """Return it for independent, unweighted rows, or None if that needs the jackknife."""

    def compute_flags(self) -> Flags:
        """Return the flags that are particular to this family of statistics."""

    def get_leading_rows(self) -> LeadingRows | None:
        """Return the first rows in input order, and each dataset's row count without padding."""


class AuxiliaryEstimator(Protocol):
    """Further resampling that an interval method requests after it has seen the replicates."""

    def compute_jackknife_moments(self, deviation: DeviationFunction) -> JackknifeMoments:
        """Return the moments of `deviation` of the leave-one-unit-out estimates."""

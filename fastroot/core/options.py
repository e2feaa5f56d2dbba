"""The options that all entry points share, their validation, and the resampling request."""

import functools
import hashlib
import math
import numbers
import os
import struct
from collections.abc import Callable, Collection, Iterable
from typing import Any, Literal, NamedTuple, get_args

import numpy as np

from fastroot.core.errors import make_unknown_name_error
from fastroot_kernels.runtime.vectors import LANES
from fastroot_kernels.sampling.streams import Key

# Plain aliases, so that `help()` shows the accepted values in the public signatures.
Method = Literal["auto", "basic", "percentile", "bca", "studentized", "normal"]
Alternative = Literal["two-sided", "less", "greater"]
NanPolicy = Literal["raise", "omit"]
Adjust = Literal["fwer", "fdr"] | None
Rng = int | np.integer | np.random.SeedSequence | np.random.Generator | None
Mapper = Callable[..., Iterable[Any]]  # a function like the built-in `map`
Bounds = tuple[float | None, float | None] | None
Workers = int | Mapper | None
BlockLength = float | Literal["auto"] | None
Sharing = Literal["none", "problems", "statistics"]  # see `Request.sharing`

METHODS = get_args(Method)
ALTERNATIVES = get_args(Alternative)
_MAX_RESAMPLES = 10**8
_MAX_REPLICATE_GIBIBYTES = 4

# Other libraries' keywords, each with its equivalent in fastroot.
_KEYWORDS_BY_ALIAS = {
    "seed": "rng",
    "random_state": "rng",
    "random_seed": "rng",
    "n_boot": "n_resamples",
    "n_bootstraps": "n_resamples",
    "n_iter": "n_resamples",
    "reps": "n_resamples",
    "B": "n_resamples",
    "alpha": "confidence_level",
    "level": "confidence_level",
    "ci": "confidence_level",
    "confidence": "confidence_level",
    "n_jobs": "workers",
    "sample_weight": "weights",
    "groupby": "by",
}


class Options(NamedTuple):
    """The validated options of one call.

    Attributes:
        method: The interval method, one of `METHODS`.
        confidence_level: The nominal coverage probability, in (0, 1).
        alternative: The alternative hypothesis, one of `ALTERNATIVES`.
        n_resamples: The number of resamples.
        keep_replicates: Whether the result retains the replicates.
        seed: The nonnegative integer from which all random streams are derived.
        workers: The maximum thread count, a function like `map`, or None for all threads.
        progress: Whether to show a progress bar. None shows one for long interactive calls.
        omit_missing: Whether rows with missing values are dropped. Otherwise they are an error.
        adjust: The multiplicity adjustment: "fwer", "fdr" or None.
        bounds: The declared range of the statistic's values, or None.
        eager_mc_error: Whether Monte Carlo errors are computed with the intervals, because the
            replicates will be discarded.
        effective_test_count: The number of independent intervals that is equivalent to the call's
            intervals, when their coverage must be simultaneous.
        on_unusable: Whether a dataset without an interval raises an error or flags its own row.
        extra_output: What else is computed with each interval, while its replicates are in memory:
            its p-value, or its most extreme resamples.
        tail_depth: The number of resamples in each tail for `extra_output="extremes"`.
    """

    method: str
    confidence_level: float
    alternative: str
    n_resamples: int
    keep_replicates: bool
    seed: int
    workers: Workers
    progress: bool | None
    omit_missing: bool
    adjust: str | None = None
    bounds: tuple[float, float] | None = None
    eager_mc_error: bool = True
    effective_test_count: float = 1.0
    on_unusable: Literal["raise", "flag"] = "raise"
    extra_output: Literal["p_value", "extremes", None] = None
    tail_depth: int = 0

    @property
    def tail_probability(self) -> float:
        """The probability beyond each finite endpoint of an interval, after Šidák's correction."""
        alpha = 1 - self.confidence_level
        if self.effective_test_count != 1:
            alpha = -math.expm1(math.log(self.confidence_level) / self.effective_test_count)
        return alpha / 2 if self.alternative == "two-sided" else alpha


class Request(NamedTuple):
    """The parameters with which a reducer computes replicates.

    Attributes:
        seed: The seed of the call.
        n_resamples: The number of resamples, excluding the original sample.
        needs_standard_errors: Whether each replicate's standard error is required too.
        sharing: What must be computed from identical resamples, which excludes some shortcuts:
            nothing ("none"), the datasets of one statistic ("problems"), or statistics with any
            reducer ("statistics").
        stream: The label of the random stream. With `seed`, it determines the draws.
        expects_jackknife: Whether the jackknife values will probably be requested afterward.
    """

    seed: int
    n_resamples: int
    needs_standard_errors: bool = False
    sharing: Sharing = "none"
    stream: str = ""
    expects_jackknife: bool = False

    @property
    def stream_key(self) -> Key:
        """The BLAKE2b hash of `seed` and `stream`, as three signed 64-bit integers."""
        digest = hashlib.blake2b(f"{self.seed:x}/{self.stream}".encode(), digest_size=24).digest()
        return struct.unpack("<3q", digest)

    @property
    def column_count(self) -> int:
        """The number of values of each interval: the sample's, then one for each resample."""
        return self.n_resamples + 1

    @property
    def tile_count(self) -> int:
        """The number of tiles that hold the original sample and its resamples."""
        return self.n_resamples // LANES + 1

    def create_generator(self) -> np.random.Generator:
        """Return a NumPy generator seeded with `stream_key`."""
        return np.random.default_rng([word % 2**64 for word in self.stream_key])

    def derive_stream(self, label: object) -> Request:
        """Return a copy that draws from the independent substream `label`."""
        return self._replace(stream=f"{self.stream}/{label}")

    def require_joint_draws(self) -> Request:
        """Return this request, with identical resamples required at least across datasets."""
        return self._replace(sharing="problems") if self.sharing == "none" else self


def validate_options(
    method: str,
    confidence_level: float,
    alternative: str,
    n_resamples: int,
    keep_replicates: bool,
    rng: Rng,
    workers: Workers,
    progress: bool | None,
    nan_policy: str,
    adjust: str | None = None,
    bounds: Bounds = None,
) -> Options:
    """Validate the arguments that `fastroot.bootstrap` documents, and return them as `Options`."""
    return Options(
        validate_choice("method", method, METHODS),
        validate_confidence_level(confidence_level),
        validate_choice("alternative", alternative, ALTERNATIVES),
        validate_resample_count(n_resamples, 2),
        bool(keep_replicates),
        derive_seed(rng),
        workers
        if workers is None or callable(workers)
        else validate_integer("workers", workers, 1),
        progress,
        validate_choice("nan_policy", nan_policy, ("raise", "omit")) == "omit",
        None if adjust is None else validate_choice("adjust", adjust, ("fwer", "fdr")),
        None if bounds is None else _validate_bounds(bounds),
        eager_mc_error=not keep_replicates,
    )


def _validate_bounds(bounds: Bounds) -> tuple[float, float]:
    """Return `bounds` as two increasing floats. None stands for an infinite limit."""
    match bounds:
        case [low, high]:
            low = -math.inf if low is None else low
            high = math.inf if high is None else high
            if is_number(low) and is_number(high) and low < high:
                return float(low), float(high)
    raise ValueError(f"bounds must be a pair (low, high) with low < high, not {bounds!r}")


def is_number(value: object) -> bool:
    """Return whether `value` is a real number other than a Boolean."""
    # `int` and `float` come first because the test for the abstract class is slow.
    return isinstance(value, (int, float, numbers.Real)) and not isinstance(value, bool)


def validate_choice(name: str, value: object, choices: Collection[str]) -> str:
    """Return `value` in lowercase if that is among `choices`. `name` is the parameter's name."""
    if isinstance(value, str) and (choice := value.lower()) in choices:
        return choice
    raise make_unknown_name_error(name, value, choices)


def validate_integer(name: str, value: Any, minimum: int) -> int:
    """Return `value` as an integer of at least `minimum`. Integral floats are accepted."""
    if type(value) is not int and not is_number(value):
        raise TypeError(f"{name} must be an integer, not {value!r}")
    if value % 1 or value < minimum:
        raise ValueError(f"{name} must be an integer of at least {minimum}, not {value!r}")
    return int(value)


def validate_resample_count(n_resamples: int, minimum: int) -> int:
    """Return `n_resamples` as an integer between `minimum` and `_MAX_RESAMPLES`."""
    n_resamples = validate_integer("n_resamples", n_resamples, minimum)
    if n_resamples > _MAX_RESAMPLES:
        raise ValueError(
            f"n_resamples={n_resamples:,} is above the limit of {_MAX_RESAMPLES:,}. Use fewer: "
            "a million already puts the Monte Carlo error under 0.1% of the interval's width."
        )
    return n_resamples


def validate_confidence_level(level: float) -> float:
    """Return `level` as a float strictly between 0 and 1."""
    if type(level) is not float and not is_number(level):
        raise TypeError(f"confidence_level must be a number such as 0.95, not {level!r}")
    if not 0 < level < 1:
        suggestion = f" Did you mean {level / 100:g}?" if 1 < level < 100 else ""
        raise ValueError(f"confidence_level must be between 0 and 1, not {level!r}.{suggestion}")
    return float(level)


def derive_seed(rng: Rng) -> int:
    """Return `rng` if it is an integer, or else a 63-bit seed from it or from system entropy."""
    if rng is None:
        return int.from_bytes(os.urandom(8)) >> 1
    if isinstance(rng, (int, np.integer)) and not isinstance(rng, bool):
        return validate_integer("rng", rng, 0)
    if isinstance(rng, np.random.SeedSequence):
        return int(rng.generate_state(1, np.uint64)[0]) >> 1
    if isinstance(rng, np.random.Generator):
        return int(rng.integers(2**63))
    raise TypeError(f"rng must be None, an int, a SeedSequence or a Generator, not {rng!r}")


def check_replicate_memory(array_count: int, n_resamples: int, remedy: str = "") -> None:
    """Raise `ValueError` if `array_count` arrays of `n_resamples` floats exceed the memory limit.

    `remedy` is a sentence, without its period, that offers an alternative to fewer resamples.
    """
    gibibytes = 8 * array_count * n_resamples / 2**30
    if gibibytes > _MAX_REPLICATE_GIBIBYTES:
        advice = f"{remedy}, or reduce" if remedy else "Reduce"
        raise ValueError(
            f"{n_resamples:,} resamples would need {gibibytes:.1f} GiB of memory, "
            f"above the limit of {_MAX_REPLICATE_GIBIBYTES} GiB. {advice} n_resamples."
        )


def reject_keyword_aliases[**Parameters, Output](
    function: Callable[Parameters, Output],
) -> Callable[Parameters, Output]:
    """Wrap `function` so that another library's keyword raises a `TypeError` naming fastroot's."""

    @functools.wraps(function)
    def call_function(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Output:
        for keyword in kwargs:
            if keyword in _KEYWORDS_BY_ALIAS:
                raise TypeError(
                    f"{function.__name__} has no option {keyword}. "
                    f"Pass {_KEYWORDS_BY_ALIAS[keyword]}=."
                )
        return function(*args, **kwargs)

    return call_function

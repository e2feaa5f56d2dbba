"""The tuning constants of `method="auto"`, with the rule numbers of docs/methods.md.

They were chosen together on the tuning cells of `bench.grid` and `bench.coverage`.
"""

# Rule 1. Satterthwaite's term for the kurtosis of the influence values counts at this weight. In
# full it would count twice the heavy tails that the replicates and rule 2 already reflect.
KURTOSIS_WEIGHT = 1 / 3
# Adjacent blocks are dependent, so each shows the variance only as well as this much of a unit.
BLOCK_EFFICIENCY = 0.25
# Neither that nor the correction of a small sample's skewness assumes fewer units than this.
MIN_SHAPE_UNITS = 4.0
# An arm's variance is shrunk upward to the pooled one, by a prior of this many degrees of freedom.
POOLED_PRIOR_DOF = 1.0
# Asymmetry of the replicates, up to this multiple of the influence values' skewness, is attributed
# to the sample and not to the statistic's curvature. Skewness alone causes a multiple of 0.25.
SAMPLE_ASYMMETRY = 0.75

# Rule 2. The stretch 1 + x² turns linear for a large x, so that one outlier has a limited effect.
STRETCH_SATURATION = 0.25
# Student's margin is stretched as if it were at most this multiple of the normal one, since very
# few units would otherwise multiply two large allowances.
MAX_STRETCHED_EXPANSION = 1.5
# The arms' own skewness counts at this weight in a comparison. Between similar arms it is noise.
COMPARISON_SKEWNESS_WEIGHT = 0.4
# An estimate with one finite limit has at least this skewness for each unit of relative error. It
# is 2 for a gamma distribution and 3 for a lognormal one.
SKEWNESS_PER_RELATIVE_ERROR = 2.5
# In a finite range, one sample's stretch is at most this fraction of rule 4's margin. For a
# proportion that is about z² / 2n, the shift of Wilson's interval.
UNSEEN_STRETCH_FRACTION = 0.5

# Rule 3. Regular statistics have a median bias of up to this many standard errors.
NEGLIGIBLE_BIAS = 0.07
# At a tie, as for a maximum or an eigenvalue, the true bias is many times that of the replicates.
TIE_BIAS_FACTOR = 7.0
# A large bias is at most this multiple of the replicates' bias, plus `BIAS_MARGIN` standard errors.
LARGE_BIAS_FACTOR = 2.0
BIAS_MARGIN = 1.0

# Rule 5. Nearer to one unit than to two, the units that define a statistic give no variance.
MIN_DEFINING_UNITS = 1.5

# Rule 6. With this many units, replicates of one sign make the other sign implausible.
MIN_UNITS_FOR_SIGN = 10.0
# With this many, the replicates span the plausible values of the parameter.
MIN_UNITS_FOR_RANGE = 30.0

# Automatic blocks. The probability that independent rows seem to have a persistent dependence.
PERSISTENCE_TEST_LEVEL = 0.05
# Clustered volatility matters if the influence values correlate with the absolute deviations by at
# least this fraction of their correlation with the values. It is 0 for a mean of symmetric data.
MIN_SPREAD_SENSITIVITY = 0.3

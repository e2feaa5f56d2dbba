"""The sizes and costs at which the code switches algorithms.

Read each as `thresholds.NAME` at the point of use: the tests reduce them all, to reach both
algorithms with small inputs.
"""

from fastroot_kernels.sampling.frequency_multinomial import MAX_SMALL_FREQUENCY
from fastroot_kernels.sampling.multinomial import MAX_SEGMENT_ROWS

# --- Segments: consecutive sampling units whose counts come from one multinomial draw ---

# The maximum number of units in a segment.
MAX_SEGMENT_LENGTH = MAX_SEGMENT_ROWS
# The minimum length to which a segment is shortened so that its features fit in a buffer.
MIN_SEGMENT_LENGTH = 256
# The fixed segment length when different statistics must use identical resamples.
SHARED_SEGMENT_LENGTH = 1024

# --- Buffers and chunks ---

# The number of elements that an intermediate array holds at once.
BUFFER_SIZE = 2**20
# The minimum number of tiles whose sums are computed together.
MIN_TILE_RANGE_LENGTH = 8
# The bytes of stored counts and block sums, for one range of tiles, that fit in the CPU cache.
COUNT_RANGE_BYTES = 2**24
# The number of resampled values that the generic reducer gathers at once.
STACK_SIZE = 2**16
# The number of values or replicates in a chunk of datasets that fits in the CPU cache.
TARGET_CHUNK_SIZE = 2**18
# The maximum number of values or replicates in a chunk of several datasets.
MAX_CHUNK_SIZE = 2**21
# The maximum row count of groups with different designs that are padded into one ragged sample.
MAX_RAGGED_ROWS = 1000
# The minimum number of datasets with the same design for which sharing it is faster.
MIN_DATASETS_PER_DESIGN = 8
# The minimum number of comparisons with the same designs for which sharing them is faster.
MIN_COMPARISONS_PER_DESIGN = 64

# --- Frequencies and ties ---

# The maximum frequency of a row with a Poisson draw. A more frequent row has a binomial draw.
MAX_POISSON_FREQUENCY = MAX_SMALL_FREQUENCY
# The maximum number of rows that may be added by expanding small frequencies into repeated rows.
MAX_REPEATED_ROWS = 2**10
# The minimum row count at which the tied values of a single dataset are merged into frequencies.
MIN_ROWS_TO_MERGE_TIES = 1_000
# The minimum row count at which tied values are merged in a batch of datasets.
MIN_ROWS_TO_MERGE_BATCH_TIES = 16_384
# The minimum row count at which rows with equal class labels are merged into frequencies.
MIN_ROWS_TO_MERGE_LABELS = 256
# The minimum number of rows that must have a value for it to be merged.
MIN_MERGED_FREQUENCY = 128

# --- Reducers ---

# The minimum number of features at which counts are converted to floats before summation.
MIN_FEATURES_FOR_FLOAT_COUNTS = 8
# The minimum row count at which order statistics come from quickselect instead of a sort.
MIN_ROWS_FOR_QUICKSELECT = 20_000
# The minimum row count at which each class's scores are sorted separately and then merged.
MIN_ROWS_FOR_CLASS_MERGE = 2**17
# The number of variables above which an eigenvalue may be computed without a covariance matrix.
MAX_NARROW_VARIABLES = 32
# The number of terms above which a moment statistic's standard errors use the generic reducer.
MAX_STUDENTIZED_TERMS = 70
# The minimum number of classes at which a metric's class totals come from sparse products.
MIN_SPARSE_CLASS_COUNT = 64
# The number of coefficients above which least squares forms Gram matrices by BLAS, not from sums.
MAX_SUMMED_COEFFICIENTS = 64
# The minimum mean block length per summed series at which block sums come from prefix sums.
MIN_BLOCK_LENGTH_FOR_PREFIX_SUMS = 14
# The least number of consecutive sliding windows whose rows are sorted together.
WINDOWS_PER_BATCH = 2**10
# The number of rows in a block of range sums, unless the sample is long.
SUM_BLOCK_LENGTH = 64
# The maximum unit count for the delete-one jackknife, if each value recomputes the statistic.
MAX_EXACT_JACKKNIFE_UNITS = 1000

# --- Scheduling: estimated costs in nanoseconds ---

# The time for which a kernel runs between two checks for Ctrl-C.
TIME_SLICE_COST = 5e7
# The minimum cost of a kernel that runs in parallel.
MIN_PARALLEL_COST = 1.5e5
# The minimum cost of a kernel that runs in parallel on a busy machine: about a scheduler quantum.
MIN_PARALLEL_COST_WHEN_BUSY = 6e6
# The minimum total cost of Python jobs for which a thread pool is started.
MIN_POOL_COST = 3e6
# The minimum mean cost of the jobs in a thread pool.
MIN_POOL_JOB_COST = 5.5e5

# --- Dask ---

# The number of values that any worker is assumed to be able to hold.
MIN_WORKER_CAPACITY = 2**22
# The maximum number of sums that one partition's task holds at once.
MAX_PARTITION_SUMS = 2**22
# The maximum number of values that one pass of distributed quickselect fetches.
MAX_FETCHED_VALUES = 2**20
# The number of tiles that share a random stream when draws are split among partitions.
TILES_PER_SPLIT = 256

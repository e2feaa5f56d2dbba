"""Random streams. Each is nine SFC64 generators: eight in one vector, and one scalar.

A stream is keyed by the seed and a position, never by the thread that runs it.
"""

import numpy as np

from fastroot_kernels.runtime.compilation import Array, compile_helper, compile_inline
from fastroot_kernels.runtime.vectors import (
    Vector,
    broadcast_scalar,
    cast_bits,
    is_any_true,
    load_vector,
    select_where,
    store_vector,
)

type Key = tuple[int, int, int]
type GeneratorState = tuple[Vector, Vector, Vector, Vector]

# Each of SFC64's four state words takes one row of 16: eight vector slots, then the scalar's.
STREAM_SIZE = 64
_SCALAR_SLOT = 8
_SLOTS = np.arange(16, dtype=np.uint64)
_GOLDEN_GAMMA = np.uint64(0x9E3779B97F4A7C15)
_LOW_MASK = np.uint64(2**32 - 1)
_U64 = np.uint64


@compile_helper
def seed_stream(stream: Array, key: Key, tile: int, segment: int) -> None:
    """Initialize `stream`, of `STREAM_SIZE` words, with SplitMix64 hashes of key and position."""
    slots = load_vector(_SLOTS, 0, 12)  # the nine slots, in whole registers
    position = (slots + (_U64(tile) << _U64(4)) + (_U64(segment) << _U64(32))) * _GOLDEN_GAMMA
    for word in range(3):
        mixed = position + _U64(key[word])
        mixed = (mixed ^ (mixed >> 30)) * _U64(0xBF58476D1CE4E5B9)
        mixed = (mixed ^ (mixed >> 27)) * _U64(0x94D049BB133111EB)
        store_vector(stream, 16 * word, mixed ^ (mixed >> 31))
    store_vector(stream, 48, slots)


@compile_inline
def advance_state(state: GeneratorState) -> tuple[GeneratorState, Vector]:
    """Take one SFC64 step on scalars or vectors: return the next state and 64 bits per element."""
    a, b, c, counter = state
    bits = a + b + counter
    rotated = (c << _U64(24)) | (c >> _U64(40))
    return (b ^ (b >> _U64(11)), c + (c << _U64(3)), rotated + bits, counter + _U64(1)), bits


@compile_inline
def load_state(stream: Array) -> GeneratorState:
    """Return the state of the vector generators, for a hot loop to hold in registers."""
    return (
        load_vector(stream, 0, 8),
        load_vector(stream, 16, 8),
        load_vector(stream, 32, 8),
        load_vector(stream, 48, 8),
    )


@compile_inline
def store_state(stream: Array, state: GeneratorState) -> None:
    """Write the state of the vector generators back to `stream`."""
    store_vector(stream, 0, state[0])
    store_vector(stream, 16, state[1])
    store_vector(stream, 32, state[2])
    store_vector(stream, 48, state[3])


@compile_inline
def _draw_word(stream: Array) -> np.uint64:
    """Draw 64 bits from the scalar generator."""
    slot = _SCALAR_SLOT
    state, bits = advance_state(
        (stream[slot], stream[16 + slot], stream[32 + slot], stream[48 + slot])
    )
    stream[slot], stream[16 + slot], stream[32 + slot], stream[48 + slot] = state
    return bits  # type: ignore[no-any-return]


@compile_inline
def draw_uniform(stream: Array) -> float:
    """Draw one uniform variate in (0, 1)."""
    return float((np.int64(_draw_word(stream) >> _U64(12)) + 0.5) * 2.0**-52)


@compile_inline
def draw_uniforms(state: GeneratorState) -> tuple[GeneratorState, Vector]:
    """Draw eight uniform variates in (0, 1)."""
    state, bits = advance_state(state)
    in_one_to_two = cast_bits((bits >> 12) | _U64(0x3FF0000000000000), np.float64)
    return state, in_one_to_two - (1.0 - 2.0**-53)


@compile_inline
def compute_rejection_threshold(bound: int) -> np.uint32:
    """Return Lemire's threshold, 2³² mod `bound`. A product with a smaller low half is biased."""
    return np.uint32(np.uint32(_U64(2**32) - _U64(bound)) % np.uint32(bound))


@compile_inline
def _multiply_wide(bits: Vector, bound: int) -> tuple[Vector, Vector]:
    """Return the high and low halves of the product of `bound` with each 32 bits of `bits`."""
    # Unless it is masked as a vector, LLVM hoists the factor and multiplies all 64 bits.
    factor = cast_bits(broadcast_scalar(np.uint32(bound), 16), np.uint64) & _LOW_MASK
    even = (bits & _LOW_MASK) * factor
    odd = (bits >> 32) * factor
    high = (even >> 32) | (odd & ~_LOW_MASK)
    low = (even & _LOW_MASK) | (odd << 32)
    return cast_bits(high, np.uint32), cast_bits(low, np.uint32)


@compile_inline
def draw_indices(
    state: GeneratorState, bound: int, threshold: np.uint32
) -> tuple[GeneratorState, Vector]:
    """Draw 16 exactly uniform integers in [0, `bound`), by Lemire's method.

    `threshold` is `compute_rejection_threshold(bound)`.
    """
    state, bits = advance_state(state)
    indices, remainders = _multiply_wide(bits, bound)
    while is_any_true(remainders < threshold):
        state, bits = advance_state(state)
        new_indices, new_remainders = _multiply_wide(bits, bound)
        is_rejected = remainders < threshold
        indices = select_where(is_rejected, new_indices, indices)
        remainders = select_where(is_rejected, new_remainders, remainders)
    return state, indices


@compile_inline
def draw_index(stream: Array, bound: int) -> np.int64:
    """Draw one exactly uniform integer in [0, `bound`), by Lemire's method."""
    while True:
        product = (_draw_word(stream) >> _U64(32)) * _U64(bound)
        if np.uint32(product) >= bound or np.uint32(product) >= compute_rejection_threshold(bound):
            return np.int64(product >> _U64(32))

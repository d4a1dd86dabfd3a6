"""The compiled loop that evaluates a kernel, and multiplies its values while they are in L1 cache.

A panel holds some rows of B, transposed so that each is in one SIMD lane. One vector operation
then combines a feature of a row of A with all of them. Unsigned indices spare Numba's check for
negative ones.
"""

import numpy as np

from formulations._runtime.jit import fetch_add, jit_compile
from formulations._runtime.simd import (
    VECTOR_BYTES,
    create_zeros,
    exp2,
    load_vector,
    store_vector,
    sum_lanes,
)
from formulations.arrays import Array
from formulations.kernels.base import (
    BLAS_PRODUCTS,
    DIFFERENCES,
    MULTIPLY_SYMMETRIC,
    STORE,
    KernelSpec,
)
from formulations.kernels.row_matrix import JitArrays

CACHE_LINE_BYTES = 64
BATCH_ROWS = 16  # rows of A that pass through each stage together, so that their latencies overlap
FLUSH_ROWS = 256  # terms that are summed in the dtype of the rows before they are added in float64


@jit_compile
def _allocate_workspace(B: JitArrays, method: int, extra_vectors: int) -> tuple[Array, Array]:
    """Return an aligned buffer for `extra_vectors` and a panel, and the slots for `_pack_panel`."""
    values, _, row_starts, _, width, max_nonzeros = B
    lanes, panel_vectors, slot_count = VECTOR_BYTES // values.itemsize, 0, 0
    if method != BLAS_PRODUCTS:
        panel_vectors = min(width, lanes * max_nonzeros)
        slot_count = width if len(row_starts) else 0
    buffer = np.zeros((extra_vectors + panel_vectors + 2) * lanes, values.dtype)
    padding = -buffer.ctypes.data % CACHE_LINE_BYTES // values.itemsize
    return buffer[padding:], np.zeros(slot_count, np.int32)


@jit_compile
def _pack_panel(B: JitArrays, first: int, count: int, panel: Array, slots: Array) -> None:
    """Transpose `count` rows into `panel`. Sparse feature k is vector slots[k]; vector 0 is 0."""
    values, columns, row_starts, _, width, _ = B
    lanes, next_slot = VECTOR_BYTES // values.itemsize, 1
    if not len(row_starts):
        for j in range(count):
            for k in range(width):
                panel[np.uint64(k * lanes + j)] = values[np.uint64((first + j) * width + k)]
        return
    for j in range(count):
        for entry in range(row_starts[first + j], row_starts[first + j + 1]):
            if not slots[columns[entry]]:
                slots[columns[entry]] = next_slot
                store_vector(panel, next_slot * lanes, create_zeros(panel))
                next_slot += 1
            panel[slots[columns[entry]] * lanes + j] = values[entry]


@jit_compile
def evaluate_panels(
    A: JitArrays,
    B: JitArrays,
    spec: KernelSpec,
    schedule: Array,
    matrix: Array,
    sums: Array,
    mode: int,
) -> None:
    """Evaluate k(A, B) for the panels of B in `schedule`, and use the values according to `mode`.

    `schedule` is (next panel, step, end). It is advanced atomically, so threads may share it.

    STORE: write the values into `matrix`, which for BLAS_PRODUCTS holds the inner products.
    MULTIPLY: add k(B, A) @ matrix to `sums`.
    MULTIPLY_SYMMETRIC: the same if A is B, with each pair evaluated once, in its later row's panel.
    """
    values, columns, row_starts, A_norms2, width, _ = A
    _, B_columns, B_row_starts, B_norms2, _, _ = B
    method, factor, scale, shift, degree = spec
    lanes, float_type = VECTOR_BYTES // values.itemsize, values.dtype.type
    factor, scale = float_type(factor), float_type(scale)
    outputs = 0 if mode == STORE else matrix.shape[1]
    # The buffer starts with an accumulator for each output. STORE uses its first vector as scratch.
    buffer, slots = _allocate_workspace(B, method, 2 * outputs + 2 + BATCH_ROWS)
    panel_weights, offsets = buffer[outputs * lanes :], buffer[(2 * outputs + 1) * lanes :]
    K, panel = offsets[lanes:], offsets[(1 + BATCH_ROWS) * lanes :]
    while True:
        first = lanes * fetch_add(schedule, schedule[1])
        if first >= lanes * schedule[2]:
            return
        count = min(lanes, len(B_norms2) - first)
        if method != BLAS_PRODUCTS:
            _pack_panel(B, first, count, panel, slots)
        for j in range(count):
            offsets[j] = scale * B_norms2[first + j] + float_type(shift)
        if mode == MULTIPLY_SYMMETRIC:
            for c in range(outputs):
                for j in range(lanes):
                    panel_weights[c * lanes + j] = matrix[first + j, c] if j < count else 0
        end = first + count if mode == MULTIPLY_SYMMETRIC else len(A_norms2)
        for start in range(0, end, BATCH_ROWS):
            batch_size = min(BATCH_ROWS, end - start)
            # Stage 1: K = factor·s + scale·(‖a‖² + ‖b‖²) + shift.
            for i in range(start, start + batch_size):
                s, row = create_zeros(buffer), np.uint64(i)
                if method == BLAS_PRODUCTS:
                    if count == lanes:
                        s = load_vector(matrix, i * matrix.shape[1] + first)
                    else:
                        for j in range(count):
                            buffer[j] = matrix[row, np.uint64(first + j)]
                        s = load_vector(buffer, 0)
                elif len(row_starts):
                    row_end = np.uint64(row_starts[np.uint64(i + 1)])
                    for entry in range(np.uint64(row_starts[row]), row_end):
                        slot = slots[np.uint32(columns[entry])]
                        s = s + load_vector(panel, slot * lanes) * values[entry]
                elif method == DIFFERENCES:
                    for k in range(width):
                        delta = load_vector(panel, k * lanes) - values[np.uint64(i * width + k)]
                        s = s + delta * delta
                else:
                    for k in range(width):
                        s = s + load_vector(panel, k * lanes) * values[np.uint64(i * width + k)]
                x = s * factor + (load_vector(offsets, 0) + scale * A_norms2[row])
                store_vector(K, (i - start) * lanes, x)
            # Stage 2: K = K^degree, or 2^K.
            if degree:
                for i in range(batch_size):
                    x = power = load_vector(K, i * lanes)
                    for _ in range(degree - 1):
                        power = power * x
                    store_vector(K, i * lanes, power)
            else:
                for i in range(batch_size):
                    store_vector(K, i * lanes, exp2(load_vector(K, i * lanes)))
            # Stage 3: store K, or multiply by it.
            if mode == STORE:
                for i in range(batch_size):
                    if count == lanes:
                        index = (start + i) * matrix.shape[1] + first
                        store_vector(matrix, index, load_vector(K, i * lanes))
                    else:
                        for j in range(count):
                            matrix[start + i, np.uint64(first + j)] = K[np.uint64(i * lanes + j)]
            for c in range(outputs):
                s = create_zeros(buffer)
                for i in range(batch_size):
                    s = s + load_vector(K, i * lanes) * matrix[np.uint64(start + i), c]
                store_vector(buffer, c * lanes, s + load_vector(buffer, c * lanes))
                if mode == MULTIPLY_SYMMETRIC and start < first:
                    for i in range(batch_size):
                        terms = load_vector(K, i * lanes) * load_vector(panel_weights, c * lanes)
                        sums[np.uint64(start + i), c] += sum_lanes(terms)
                if (start + batch_size) % FLUSH_ROWS == 0 or start + batch_size == end:
                    for j in range(count):
                        sums[first + j, c] += buffer[c * lanes + j]
                    store_vector(buffer, c * lanes, create_zeros(buffer))
        if len(slots):
            for entry in range(B_row_starts[first], B_row_starts[first + count]):
                slots[B_columns[entry]] = 0

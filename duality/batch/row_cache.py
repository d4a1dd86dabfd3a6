"""Rows of a problem's kernel matrix, each computed or copied when it is first needed.

The proofs read these rows, so only this module writes them.
"""

from typing import NamedTuple

import numpy as np

from duality.batch.variables import LANES, jit_inner, pad_length
from formulations._runtime.simd import create_short_zeros, exp2, load_short_vector, store_vector
from formulations.arrays import Array
from formulations.kernels.base import DIFFERENCES, KernelSpec

ROWS_PER_PASS = 8  # in a sum of rows: as many streams as the CPU prefetches


class KernelSource(NamedTuple):
    """The whole Gram matrix with padded rows, or if that is empty the dense rows X."""

    gram: Array
    X: Array
    squared_norms: Array
    diagonal: Array
    spec: KernelSpec


class RowCache(NamedTuple):
    """Row v of the matrix on `indices` is at values[starts[v]:], unless starts[v] < 0."""

    indices: Array  # in the matrix of which this one is a principal submatrix
    values: Array
    starts: Array
    end: Array  # one entry: the length of `values` that is in use


class KernelRows(NamedTuple):
    cache: RowCache
    source: KernelSource
    panels: Array  # for each LANES rows of X: their norms' term, and then each feature


@jit_inner
def clear_cache(cache: RowCache) -> None:
    for v in range(len(cache.indices)):
        cache.starts[v] = -1
    cache.end[0] = 0


@jit_inner
def _allocate_row(cache: RowCache, v: int) -> int:
    start = cache.starts[v] = cache.end[0]
    cache.end[0] += pad_length(len(cache.indices))
    return start


@jit_inner
def gather_row(cache: RowCache, v: int, parent_row: Array) -> None:
    row = cache.values[_allocate_row(cache, v) : cache.end[0]]
    store_vector(row, len(row) - LANES, create_short_zeros(row))
    for u in range(len(cache.indices)):
        row[u] = parent_row[np.uint64(cache.indices[u])]


@jit_inner
def prepare_kernel_rows(K: KernelRows) -> None:
    """Empty the cache. If its `values` are the Gram matrix itself, fill it instead."""
    cache, (gram, X, squared_norms, _, spec) = K.cache, K.source
    clear_cache(cache)
    if len(gram) == len(cache.indices):
        for v in range(len(gram)):
            cache.starts[v] = v * gram.shape[1]
    elif not len(gram):
        _, _, scale, shift, _ = spec
        width = X.shape[1] + 1
        for u in range(pad_length(len(cache.indices))):
            row = cache.indices[min(u, len(cache.indices) - 1)]
            lane = K.panels[u // LANES * LANES * width + u % LANES :]
            lane[0] = scale * squared_norms[row] + shift
            for k in range(X.shape[1]):
                lane[(k + 1) * LANES] = X[row, k]


@jit_inner
def load_row(K: KernelRows, v: int) -> int:
    """The index in `K.cache.values` at which row v starts."""
    if K.cache.starts[v] < 0:
        if len(K.source.gram):
            gather_row(K.cache, v, K.source.gram[K.cache.indices[v]])
        else:
            _evaluate_row(K, v)
    return K.cache.starts[v]


@jit_inner
def _evaluate_row(K: KernelRows, v: int) -> None:
    """The operations are those of `evaluate_panels`, and so are their rounding errors."""
    method, factor, scale, _, degree = K.source.spec
    x, start = K.source.X[K.cache.indices[v]], _allocate_row(K.cache, v)
    offset, row = scale * K.source.squared_norms[K.cache.indices[v]], K.cache.values[start:]
    for first in range(0, len(K.cache.indices), LANES):
        panel, s = first * (len(x) + 1) + LANES, create_short_zeros(row)
        if method == DIFFERENCES:
            for k in range(len(x)):
                delta = load_short_vector(K.panels, panel + k * LANES) - x[k]
                s = s + delta * delta
        else:
            for k in range(len(x)):
                s = s + load_short_vector(K.panels, panel + k * LANES) * x[k]
        s = power = s * factor + (load_short_vector(K.panels, panel - LANES) + offset)
        for _ in range(degree - 1):
            power = power * s
        store_vector(row, first, power if degree else exp2(s))


@jit_inner
def subtract_rows(total: Array, values: Array, starts: Array, weights: Array) -> None:
    """total −= Σ weights[k] · values[starts[k]:], for a `total` of padded length."""
    for group in range(0, len(starts), ROWS_PER_PASS):
        for first in range(0, len(total), LANES):
            s = load_short_vector(total, first)
            for k in range(np.uint64(group), np.uint64(min(group + ROWS_PER_PASS, len(starts)))):
                s = s - load_short_vector(values, starts[k] + first) * weights[k]
            store_vector(total, first, s)

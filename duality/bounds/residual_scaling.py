"""The denominators of relative residuals, which make them independent of units.

A row is measured against the sum of its terms' magnitudes. That fails for a row such as ξ ≥ 0,
whose only term is a rounding error at the optimum. So each row with a constant gives its variables
the size at which their terms equal that sum, and they propagate it to rows without a constant.

Those sizes grow when a variable is translated. Slacks do not, so they give an upper limit.
"""

import numpy as np
import scipy.sparse as sp
from numpy.typing import ArrayLike
from scipy.sparse.csgraph import connected_components

from formulations.arrays import Array, Matrix

PROPAGATION_STEP_COUNT = 3  # the longest chain of rows through which a size propagates
MAX_SIZE_REDUCTION = 10  # a variable's largest entry lowers a propagated size by at most this
MAX_ENTRY_RATIO = 100  # an entry at 0 has a size of at most 1/100 of the largest value
# A bound such as x ≥ 1e-12 is met only to the accuracy of the variable's other entries, so its
# row has a size of at least the largest entry divided by this.
MAX_BOUND_RATIO = 1e4


def compute_characteristic_sizes(
    terms: Matrix,
    values: Array,
    constants: Array,
    groups: Array,
    known_sizes: Array | float = np.inf,
    max_sizes: Array | float = np.inf,
    max_isolated_size: float = np.inf,
) -> tuple[Array, Array]:
    """The sizes of the rows and of the columns of a linear system, all positive.

    Parameters
    ----------
    terms, values, constants
        Absolute values: row i has the terms `terms[i, j] * values[j]` and `constants[i]`.
    groups : array of int
        For each column, the index of the variable that it is an entry of.
    known_sizes : array
        For each column, a size from another source, or infinity.
    max_sizes : array
        For each column, the upper limit of its size if its value is 0.
    max_isolated_size : float
        That limit for a column that no size propagates to, unless its variable has larger entries.
    """
    terms = sp.coo_array(terms)
    row, column, weight = (array[terms.data > 0] for array in (terms.row, terms.col, terms.data))
    term_sums = terms @ values + constants
    row_count, column_count = terms.shape

    def propagate_to_rows(column_sizes: Array) -> Array:
        maxima = compute_group_maxima(row, weight * column_sizes[column], row_count)
        return np.where(constants > 0, term_sums, np.where(maxima > 0, term_sums + maxima, 0))

    row_sizes, sizes = np.where(constants > 0, term_sums, 0), np.zeros(column_count)
    for _ in range(PROPAGATION_STEP_COUNT):
        relative_weights = weight / replace_zeros(row_sizes, np.inf)[row]
        with np.errstate(divide="ignore"):
            new_sizes = 1 / compute_group_maxima(column, relative_weights, column_count)
        new_sizes = np.minimum(new_sizes, known_sizes)
        is_new = (sizes == 0) & (new_sizes < np.inf)
        sizes = np.where(is_new, np.minimum(new_sizes, max_sizes), sizes)
        if sizes.all():
            break
        row_sizes = propagate_to_rows(sizes)
    max_entries = compute_group_maxima(groups, values, groups.max(initial=0) + 1)[groups]
    max_entries = np.minimum(max_entries, MAX_ENTRY_RATIO * max_sizes)
    defaults = np.minimum(sizes.max(initial=0) or 1.0, np.maximum(max_entries, max_isolated_size))
    sizes = np.where(sizes == 0, defaults, sizes)
    sizes = np.maximum(values, np.clip(max_entries, sizes / MAX_SIZE_REDUCTION, sizes))
    is_bound = np.bincount(row, minlength=row_count)[row] == 1
    bound_terms = (weight * np.minimum(max_entries, max_sizes)[column])[is_bound]
    min_row_sizes = compute_group_maxima(row[is_bound], bound_terms, row_count) / MAX_BOUND_RATIO
    row_sizes = np.maximum(propagate_to_rows(sizes), min_row_sizes)
    return replace_zeros(row_sizes), sizes


def estimate_lengths(terms: Matrix, slacks: Array) -> Array:
    """For each column j, the geometric mean of `slacks[i] / terms[i, j]` over rows with a slack.

    That is the typical distance to an inactive constraint, or to the zero of an atom's argument.
    It is 1 for a column with no such row.
    """
    terms = sp.coo_array(terms)
    mask = (terms.data > 0) & (slacks[terms.row] > 0)
    distances = slacks[terms.row[mask]] / terms.data[mask]
    return compute_geometric_means(terms.col[mask], distances, terms.shape[1])


def label_components(edges: list[tuple[ArrayLike, ArrayLike]], vertex_count: int) -> Array:
    """The connected component of each vertex. `edges` holds pairs of arrays that broadcast."""
    sources, targets = np.hstack([np.reshape(np.broadcast_arrays(*e), (2, -1)) for e in edges])
    graph = sp.csr_array((np.ones(len(sources)), (sources, targets)), (vertex_count,) * 2)
    return connected_components(graph, directed=False)[1]


def compute_group_maxima(groups: Array, values: Array, group_count: int) -> Array:
    """The maximum of the nonnegative `values` by their index in `groups`; 0 for an empty group."""
    maxima = np.zeros(group_count)
    np.maximum.at(maxima, groups, values)
    return maxima


def compute_geometric_means(groups: Array, values: Array, group_count: int) -> Array:
    """The geometric mean of `values` by their index in `groups`; 1 for an empty group."""
    counts = np.bincount(groups, minlength=group_count)
    return np.exp(np.bincount(groups, np.log(values), group_count) / np.maximum(counts, 1))


def replace_zeros(sizes: Array, default: Array | float = 1.0) -> Array:
    """`sizes`, with `default` for each entry that is not positive."""
    return np.where(sizes > 0, sizes, default)

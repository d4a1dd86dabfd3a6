"""LIBSVM's format for a Gram matrix, in which feature 0 of each line is its serial number.

Feature j of a line is its kernel value with the row of serial number j. So the lines may be in
any order, and may be a subset of the rows.
"""

import numpy as np

from formulations.arrays import Array, Matrix, to_dense


def read_serial_numbers(X: Matrix) -> Array | None:
    """Column 0 of X if it holds serial numbers s, so that `X[:, s]` is the Gram matrix; or None."""
    row_count, column_count = X.shape
    serial_numbers = to_dense(X[:, :1]).ravel()
    if row_count == column_count or not np.isin(serial_numbers, np.arange(1, column_count)).all():
        return None
    return serial_numbers.astype(int)

"""A primal-dual interior-point method on a factor of the Gram matrix."""

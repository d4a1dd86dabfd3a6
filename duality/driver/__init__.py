"""`solve`: the choice of solver and precision, and the solution."""

"""The table of CVXPY atoms, the numeric reader, cone programs, and the CVXPY adapter."""

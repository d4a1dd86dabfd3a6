"""What a solver reports about its own run. That proves nothing."""

from enum import StrEnum


class SolverStatus(StrEnum):
    # Our iterative solvers.
    CONVERGED = "converged"
    STALLED = "stalled"
    DIVERGED = "diverged"
    ITERATION_LIMIT = "iteration limit"
    WORK_LIMIT = "work limit"
    # CVXPY's back ends.
    OPTIMAL = "optimal"
    INFEASIBLE = "infeasible"
    UNBOUNDED = "unbounded"
    FAILED = "not solved"
    NOT_CONVEX = "not convex"
    UNSUPPORTED = "unsupported"

    @property
    def denies_optimum(self) -> bool:
        return self in (SolverStatus.INFEASIBLE, SolverStatus.UNBOUNDED)

    @property
    def is_rejection(self) -> bool:
        """Whether the solver does not accept the problem."""
        return self in (SolverStatus.NOT_CONVEX, SolverStatus.UNSUPPORTED)

    def describe(self) -> str:
        """A predicate for a sentence whose subject is the solver."""
        return _DESCRIPTIONS.get(self, self.value)


_DESCRIPTIONS = {
    SolverStatus.ITERATION_LIMIT: "reached its iteration limit",
    SolverStatus.WORK_LIMIT: "reached its operation limit",
    SolverStatus.OPTIMAL: "reported an optimum",
    SolverStatus.INFEASIBLE: "reported infeasibility",
    SolverStatus.UNBOUNDED: "reported unboundedness",
    SolverStatus.FAILED: "failed",
    SolverStatus.NOT_CONVEX: "cannot take this form: it is not convex by CVXPY's rules (DCP)",
    SolverStatus.UNSUPPORTED: "cannot take this form: it lacks a cone that the problem needs",
}

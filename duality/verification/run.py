"""One row of a report: a solver's answer to one side of a problem."""

from dataclasses import dataclass, field
from enum import StrEnum

from duality.bounds.kkt_residuals import KKT
from duality.results.status import SolverStatus


class Side(StrEnum):
    PRIMAL = "primal"
    DUAL = "dual"
    SMO = "SMO"
    DERIVED_DUAL = "derived dual"
    GIVEN_DUAL = "given dual"


@dataclass(frozen=True)
class Run:
    """`faults` is empty if the answer agrees with the optimum. Errors are relative."""

    side: Side
    solver: str
    status: SolverStatus
    value: float | None = None
    error: float | None = None  # of the value
    multipliers_error: float | None = None  # of the dual objective of its multipliers
    b_error: float | None = None  # the distance from the optimal intercepts
    decision_error: float | None = None  # the largest over the training rows
    kkt: KKT | None = None
    polished: float | None = None  # the correction of α that was needed to rebuild f from it
    faults: list[str] = field(default_factory=list)
    is_accurate: bool = True  # False if the back end met only its reduced tolerances

    @property
    def ok(self) -> bool:
        return not self.faults

    @property
    def name(self) -> str:
        return self.solver if self.side is Side.SMO else f"{self.side}, {self.solver}"

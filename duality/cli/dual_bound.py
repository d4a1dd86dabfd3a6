"""`duality verify` of a non-convex QCQP: the bound on p* that its Lagrangian dual gives."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import cvxpy as cp

from duality.api import dualize, verify
from duality.expressions.problem_inspection import get_objective_sign, prepare_problem
from duality.plots.html_page import Page, Section
from duality.results.base import Block
from duality.results.verdict import CheckOutcome, CheckResult
from duality.verification.problem_page import render_entries
from duality.verification.report import Report
from formulations import InputError

DUAL_NOTE = (
    "d* is the optimum of the Lagrangian dual, a semidefinite program. Its coefficients are "
    "computed in floating point, and the bounds on d* are proven for those."
)


@dataclass(frozen=True, repr=False, eq=False)
class DualBoundReport(CheckResult):
    """`cause` says why the primal is not convex, and `report` is on its dual."""

    cause: str
    is_minimised: bool
    report: Report

    @property
    def bounds(self) -> tuple[float, float]:
        report = self.report
        return (report.lower, math.inf) if self.is_minimised else (-math.inf, report.upper)

    @property
    def outcome(self) -> CheckOutcome:
        relation = "p* ≥ d*" if self.is_minimised else "p* ≤ d*"
        reason = f"the problem is not convex, so only weak duality holds: {relation}"
        return CheckOutcome("undecided", reason)

    def _write_summary(self) -> list[str]:
        bounds = self.report.certificate.format_bounds(14).replace("p*", "d*")
        return [f"Dual bound: {bounds}", f"Cause: {self.cause}.", DUAL_NOTE]

    def _render_multipliers(self) -> list[Block]:
        values = self.report.solution.values
        # The first variable of the dual is its objective.
        multipliers = dict(list(values.items())[1:])
        return render_entries(multipliers, ("constraint", "multiplier"))

    def render_blocks(self) -> list[Block]:
        return [f"{self.format_headline()}.", *self._write_summary(), *self._render_multipliers()]

    def build_page(self, about: Sequence[str]) -> Page:
        text = "With these, the Lagrangian gives the dual bound."
        blocks = self._render_multipliers()
        sections = [Section("Multipliers", text, blocks)] if blocks else []
        return Page("problem", self.outcome, self._write_summary(), about, sections, derive=None)

    def get_fields(self) -> dict[str, object]:
        lower, upper = self.bounds
        return {
            "verdict": self.verdict,
            "reason": self.reason,
            "value": None,
            "lower": lower,
            "upper": upper,
            "status": "unknown",
            "proven": False,
            "notes": [self.cause],
            "dual": self.report,
        }


def find_dual_bound(problem: cp.Problem, solver: str, tol: float) -> DualBoundReport | None:
    """None if `problem` is convex, or if its dual gives no finite bound."""
    try:
        prepare_problem(problem)
    except InputError as error:
        report = verify(dualize(problem).problem, solver, tol)
        result = DualBoundReport(str(error), get_objective_sign(problem) > 0, report)
        return result if any(map(math.isfinite, result.bounds)) else None
    return None

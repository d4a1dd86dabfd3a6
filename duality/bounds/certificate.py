"""A verdict with its proof."""

import math
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field
from decimal import ROUND_CEILING, ROUND_FLOOR, Context, Decimal
from fractions import Fraction
from functools import cached_property
from pathlib import Path

import numpy as np

from duality.bounds import formulation_kkt
from duality.bounds.evaluation import CandidateEvaluation
from duality.bounds.interval import Interval
from duality.bounds.kkt_residuals import KKT
from duality.bounds.problem_proof import ProblemProof, ProblemStatus, format_row
from duality.results.base import Block, Table, format_value
from duality.results.verdict import CheckOutcome, CheckResult, combine_verdicts
from formulations import InputError
from formulations.arrays import Number

LARGEST_FLOAT = 1e308
GAP_ROW_COUNT = 5
NUMERICAL_NOTE = "This verdict is numerical, in floating point, and not proven."
MAX_LISTED_CONFLICT_ROWS = 20


@dataclass(frozen=True, eq=False)
class ProblemPoint:
    """A point of a CVXPY problem: its objective, variables by name and multipliers by label.

    `is_proven` says that the verdict follows from `proof`, and `is_numerical_optimum` that only the
    KKT conditions confirm the point.
    """

    proof: ProblemProof
    value: Number
    values: dict[str, Number] = field(default_factory=dict)
    multipliers: dict[str, Number] = field(default_factory=dict)
    compute_kkt: Callable[[], KKT] | None = None
    is_proven: bool = False
    is_numerical_optimum: bool = False

    @property
    def status(self) -> ProblemStatus:
        return ProblemStatus.OPTIMAL if self.is_numerical_optimum else self.proof.status


@dataclass(frozen=True, repr=False)
class Certificate(CheckResult):
    """`lower ≤ p* ≤ upper`, and whether an answer is within `tol` of that optimum.

    Attributes
    ----------
    parts : mapping
        An outcome for each part of the answer: "multipliers", "w", "intercept", or "decision
        function" if the intercept is not the cause of its failure.
    evaluation : CandidateEvaluation or None
        The answer to a formulation, if it could be evaluated.
    point : ProblemPoint or None
        The answer to a CVXPY problem.
    """

    parts: Mapping[str, CheckOutcome]
    bounds: Interval
    tol: float
    evaluation: CandidateEvaluation | None = None
    exact: bool = False
    point: ProblemPoint | None = None
    sources: tuple[CandidateEvaluation, ...] = ()  # other evaluations that gave `bounds`

    @cached_property
    def outcome(self) -> CheckOutcome:
        verdict = combine_verdicts(part.verdict for part in self.parts.values())
        reasons = "; ".join(part.reason for part in self.parts.values() if part.verdict == verdict)
        return CheckOutcome(verdict, "; ".join(dict.fromkeys(reasons.split("; "))))

    @property
    def is_proven(self) -> bool:
        """Whether the verdict follows from proven bounds, and not from a numerical check."""
        return self.verdict != "undecided" and (self.point is None or self.point.is_proven)

    @property
    def notes(self) -> list[str]:
        """Why a bound of a CVXPY problem is missing, and any qualification of the bounds."""
        return [] if self.point is None else self.point.proof.notes

    def save(self, path: str | Path) -> None:
        """Write the problem, its bounds and their witnesses, for `duality check-certificate`."""
        from duality.bounds.certificate_export import format_formulation_certificate
        from duality.files.atomic import write_atomically

        if self.evaluation is not None:
            text = format_formulation_certificate(self.bounds, [self.evaluation, *self.sources])
        elif self.point is not None and self.point.proof.details is not None:
            text = self.point.proof.format_certificate()
        else:
            cause = "; ".join(self.notes) or self.reason
            raise InputError(f"there are no witnesses, so there is no certificate: {cause}")
        write_atomically(path, text)

    def render_proof(self) -> list[Block]:
        """For a CVXPY problem: the bounds, the conflict and the notes."""
        assert self.point is not None
        proof = self.point.proof
        lines = [f"  {self.format_proof_claim()}"]
        if proof.conflict:
            rows = ", ".join(map(format_row, proof.conflict[:MAX_LISTED_CONFLICT_ROWS]))
            omitted = len(proof.conflict) - MAX_LISTED_CONFLICT_ROWS
            lines.append(f"  conflict: {rows}" + (f", and {omitted} more" if omitted > 0 else ""))
        return ["\n".join(lines + self.format_notes())]

    def format_proof_claim(self) -> str:
        details = self.point and self.point.proof.details
        subject = "proven for the shifted matrix" if details and details.is_modified else "proven"
        return f"{subject}: {self.format_bounds(14)}"

    def format_notes(self) -> list[str]:
        sentences = [f"{note[0].upper()}{note[1:]}." for note in self.notes]
        is_numerical = self.verdict != "undecided" and not self.is_proven
        return [*sentences, NUMERICAL_NOTE] if is_numerical else sentences

    @property
    def lower(self) -> Number:
        return self.bounds.low if self.exact else _round_towards(self.bounds.low, -math.inf)

    @property
    def upper(self) -> Number:
        return self.bounds.high if self.exact else _round_towards(self.bounds.high, math.inf)

    @property
    def width(self) -> float:
        """(upper − lower)/|p*|; relative to the scale of the data if p* may be 0."""
        if self.point is not None:
            return (
                self.point.proof.gap
                if math.isfinite(self.bounds.high - self.bounds.low)
                else math.inf
            )
        return (
            self.bounds.compute_relative_width(self.evaluation.form)
            if self.evaluation
            else math.inf
        )

    @property
    def dual(self) -> float | None:
        """The dual value of the answer's multipliers, once made feasible."""
        if self.evaluation is None or self.evaluation.candidate.beta is None:
            return None
        return self.evaluation.dual.midpoint

    @property
    def primal(self) -> float | None:
        """The answer's objective; ∞ if it violates a hard constraint by more than `kkt.tol`."""
        if self.point is not None:
            return self.point.value
        return self.evaluation.estimate_primal(self._kkt_tolerance) if self.evaluation else None

    @property
    def moved(self) -> float | None:
        """The distance of the multipliers from the feasible set, relative to their sum."""
        return self.evaluation.projection_distance if self.evaluation else None

    @property
    def _kkt_tolerance(self) -> float:
        """A point errs by the root of the error in value, hence √tol on a pass."""
        return self.tol**0.5 if self.ok and self.tol else self.tol

    @cached_property
    def kkt(self) -> KKT:
        if self.point is not None and self.point.compute_kkt is not None:
            return self.point.compute_kkt()
        residuals = (
            formulation_kkt.compute_kkt_residuals(self.evaluation) if self.evaluation else []
        )
        return KKT(residuals, self._kkt_tolerance)

    @cached_property
    def gap_rows(self) -> dict[int, float]:
        """The rows that contribute most to the duality gap, each with its fraction."""
        if self.evaluation is None or self.evaluation.candidate.beta is None:
            return {}
        terms = formulation_kkt.compute_gap_by_row(self.evaluation)
        rows = np.argsort(-terms, kind="stable")[:GAP_ROW_COUNT]
        return {int(i): float(terms[i] / terms.sum()) for i in rows if terms[i] > 0}

    def format_bounds(self, digits: int) -> str:
        if self.lower == self.upper:
            return f"p* = {format_value(self.lower, digits)}"
        lower = _format_bound(self.lower, digits, ROUND_FLOOR)
        return f"{lower} ≤ p* ≤ {_format_bound(self.upper, digits, ROUND_CEILING)}"

    def render_blocks(self) -> list[Block]:
        kkt_tables = [self.kkt.render_table()] if self.kkt.residuals else []
        if self.point is not None:
            objective = f"The objective is {format_value(self.primal, 9)}."
            return [self.format_headline(), objective, *self.render_proof(), *kkt_tables]
        contributions = ", ".join(f"{row} ({part:.0%})" for row, part in self.gap_rows.items())
        rows = [
            ("proven", self.format_bounds(13)),
            ("dual value", format_value(self.dual, 13)),
            ("primal value", format_value(self.primal, 13)),
            ("distance to feasibility", format_value(self.moved, 2)),
            ("largest gap terms, by row", contributions or "-"),
            *((name, part.verdict) for name, part in self.parts.items()),
        ]
        table = Table(f"Certificate (tolerance {self.tol:g})", (), rows)
        return [self.format_headline(), table, *kkt_tables]

    def get_fields(self) -> dict[str, object]:
        names = "verdict reason lower upper width tol dual primal moved gap_rows kkt"
        parts = {name: asdict(part) for name, part in self.parts.items()}
        return {name: getattr(self, name) for name in names.split()} | {
            "parts": parts,
            "proven": self.is_proven,
        }


def _format_bound(bound: Number, digits: int, rounding: str) -> str:
    """Rounded outwards, so that the printed bound still holds."""
    if abs(bound) == math.inf:
        return format_value(bound)
    rounded = Context(digits, rounding).divide(*map(Decimal, Fraction(bound).as_integer_ratio()))
    return format_value(float(rounded), digits)


def _round_towards(value: Number, direction: float) -> float:
    """The nearest float that is not on the other side of `value` than `direction`, which is ±∞."""
    is_finite = abs(value) < math.inf
    nearest = float(max(min(value, LARGEST_FLOAT), -LARGEST_FLOAT) if is_finite else value)
    if not (nearest > value if direction < 0 else nearest < value):
        return nearest
    return direction if abs(value) > LARGEST_FLOAT else math.nextafter(nearest, direction)

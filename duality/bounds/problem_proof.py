"""What is proven about a CVXPY problem, in the terms of its cone program and in the user's."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from enum import StrEnum, auto
from fractions import Fraction
from typing import TYPE_CHECKING

from formulations.arrays import Array, Number

if TYPE_CHECKING:
    from flint import fmpq

    from duality.certificate_checker.cone_program import Bound, ConeProgram, Witnesses

type ConflictRow = tuple[str, int | tuple[int, ...]]  # a constraint's label, and an index into it


class ProblemStatus(StrEnum):
    OPTIMAL = auto()
    INFEASIBLE = auto()
    UNBOUNDED = auto()
    UNKNOWN = auto()

    @property
    def denies_optimum(self) -> bool:
        return self in (ProblemStatus.INFEASIBLE, ProblemStatus.UNBOUNDED)


@dataclass
class ProgramProof:
    """lower ≤ p* ≤ upper for the minimisation `program`, which `witnesses` prove.

    Attributes
    ----------
    compute_zero_scale : callable
        The unit of the gap if p* may be 0.
    rounding_error : float
        How far the rounding of the data can move p*, to first order.
    x, z : ndarray or None
        The best float point and its multipliers.
    relaxations : dict
        By row, the amounts that make inconsistent data feasible, with `relaxed_value` there.
    shift : list or None
        The diagonal that makes P definite, if P is semidefinite only to rounding.
    is_modified : bool
        Whether `program` has that diagonal added, so that the lower bound is not for the user's P.
    interruption : str or None
        Why the search for witnesses ended early.
    """

    program: ConeProgram
    witnesses: Witnesses
    compute_zero_scale: Callable[[], float]
    lower: Bound = -math.inf
    upper: Bound = math.inf
    rounding_error: float = 0.0
    x: Array | None = None
    z: Array | None = None
    relaxations: dict[int, fmpq] = field(default_factory=dict)
    relaxed_value: float = math.inf
    shift: list[fmpq] | None = None
    is_modified: bool = False
    is_convex: bool = True
    interruption: str | None = None

    @property
    def float_bounds(self) -> tuple[float, float]:
        """Approximate, and with the relaxed problem's upper bound if the data are inconsistent."""
        return float(self.lower), min(float(self.upper), self.relaxed_value)

    @property
    def width(self) -> float:
        lower, upper = self.float_bounds
        return abs(upper - lower) if math.isfinite(upper - lower) else math.inf

    @property
    def may_be_zero(self) -> bool:
        lower, upper = self.float_bounds
        return lower - self.rounding_error <= 0 <= upper + self.rounding_error

    @property
    def magnitude(self) -> float:
        """The denominator of relative errors in p*."""
        if self.may_be_zero:
            return max(self.compute_zero_scale(), self.rounding_error)
        return min(map(abs, self.float_bounds))

    @property
    def gap(self) -> float:
        return self.width / self.magnitude if self.width < math.inf else math.inf

    @property
    def status(self) -> ProblemStatus:
        if self.witnesses.farkas is not None:
            return ProblemStatus.INFEASIBLE
        if self.witnesses.ray is not None:
            return ProblemStatus.UNBOUNDED
        return ProblemStatus.OPTIMAL if self.width < math.inf else ProblemStatus.UNKNOWN


@dataclass(frozen=True, eq=False)
class ProblemProof:
    """lower ≤ p* ≤ upper in the user's sense, as fractions or ±∞.

    Attributes
    ----------
    value, values, multipliers
        The best point, by name and label. They are fractions in exact mode.
    conflict : list
        If the problem is infeasible, an irreducible infeasible subset of its rows.
    direction : dict
        The Farkas vector by label if it is infeasible, or the ray by name if it is unbounded.
    relaxations : dict
        By row, the amount that makes data consistent which are not, by their own rounding.
    notes : list of str
        Why a bound is missing, and any qualification of the bounds.
    details : ProgramProof or None
        None if the problem has no exact cone form.
    is_convex : bool
        False if the problem is DCP only by a claim that is wrong or unproven.
    """

    lower: Fraction | float = -math.inf
    upper: Fraction | float = math.inf
    value: Number = math.nan
    values: dict[str, Number] = field(default_factory=dict)
    multipliers: dict[str, Number] = field(default_factory=dict)
    conflict: list[ConflictRow] = field(default_factory=list)
    relaxations: dict[ConflictRow, float] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    details: ProgramProof | None = None
    tol: float = 0.0
    is_convex: bool = True
    direction: dict[str, Number] = field(default_factory=dict)

    @property
    def status(self) -> ProblemStatus:
        """Bounds that are further apart than `tol` leave it unknown."""
        status = self.details.status if self.details else ProblemStatus.UNKNOWN
        is_loose = status is ProblemStatus.OPTIMAL and self.gap > self.tol
        return ProblemStatus.UNKNOWN if is_loose else status

    @property
    def has_both_bounds(self) -> bool:
        """For the data as given."""
        is_finite = self.lower == self.upper or math.isfinite(self.upper - self.lower)
        return is_finite and self.is_for_given_data

    @property
    def gap(self) -> float:
        """The relative width of the bounds, with those of the relaxed data if there are any."""
        return self.details.gap if self.details else math.inf

    @property
    def is_for_given_data(self) -> bool:
        """False if rows were relaxed, or a matrix was shifted, to undo the data's rounding."""
        return not self.relaxations and not (self.details and self.details.is_modified)

    @property
    def is_proven(self) -> bool:
        """Whether `status` is proven for the data as given."""
        return self.status is not ProblemStatus.UNKNOWN and self.is_for_given_data

    def format_certificate(self) -> str:
        from duality.certificate_checker.certificate_file import format_program_certificate

        assert self.details is not None
        details = self.details
        return format_program_certificate(
            details.program, details.witnesses, details.lower, details.upper
        )


def format_row(row: ConflictRow) -> str:
    label, index = row
    return f"{label}[{', '.join(map(str, index)) if isinstance(index, tuple) else index}]"

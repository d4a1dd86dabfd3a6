"""What `solve` returns: an optimum with its certificate."""

from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from duality.bounds import degeneracy
from duality.bounds.arithmetic import RationalArithmetic
from duality.bounds.certificate import Certificate, ProblemPoint
from duality.bounds.complementary_slackness import Slackness
from duality.bounds.evaluation import CandidateEvaluation
from duality.driver.function_export import build_decision_function
from duality.models.decision_function import DecisionFunction
from duality.results.base import Block, Table, format_value
from duality.results.latex import typeset_equations, typeset_name, typeset_text, typeset_value
from duality.results.status import SolverStatus
from duality.results.verdict import CheckOutcome, CheckResult
from formulations import Formulation, Precomputed, validation
from formulations.arrays import Array, Number, to_dense, to_floats, to_fractions
from formulations.kernels.kernel_operator import find_nonzero_rows

MAX_UNIQUENESS_ROWS = 2000  # above it, printing does not test whether α is unique
MAX_TYPESET_LENGTH = 10_000  # characters of LaTeX; Jupyter shows a longer solution as a table


@dataclass(frozen=True, repr=False, eq=False)
class Solution(CheckResult):
    """An optimum. Numbers are floats, or fractions in exact mode.

    Every solution has `value`, `values`, `multipliers` and `certificate`. That of a formulation
    also has the function f = Σ coef_i k(x_i, ·) + b, and `ok` says whether its proven relative gap
    is within `tol`. If not, the bounds in `certificate` still hold.
    """

    certificate: Certificate
    solver: str
    status: SolverStatus  # of `solver` itself, before any polish
    steps: int = 0

    @property
    def outcome(self) -> CheckOutcome:
        return self.certificate.outcome

    @property
    def point(self) -> ProblemPoint | None:
        """None for a formulation."""
        return self.certificate.point

    @property
    def evaluation(self) -> CandidateEvaluation:
        if self.certificate.evaluation is None:
            raise AttributeError(
                "only the solution of a formulation has alpha, w, b and a decision function; "
                "that of a CVXPY problem has values and multipliers"
            )
        return self.certificate.evaluation

    @property
    def model(self) -> Formulation:
        return self.evaluation.model

    @property
    def gap(self) -> float:
        """The proven relative width of the bounds on p*."""
        return self.certificate.width

    @property
    def is_proven(self) -> bool:
        return self.certificate.is_proven

    def _convert_output(self, values: ArrayLike) -> Number:
        array = to_fractions(values) if self.certificate.exact else to_floats(values) + 0.0
        return array if array.ndim else array.item()

    @property
    def value(self) -> Number:
        """p*. In exact mode a fraction or, for an irrational kernel, a python-flint ball."""
        low, high = self.certificate.bounds.low, self.certificate.bounds.high
        if self.point is not None:
            return self.point.value
        if low == high:
            return self._convert_output(low)
        arithmetic = self.evaluation.arithmetic
        if self.certificate.exact and self.ok and isinstance(arithmetic, RationalArithmetic):
            from flint import arb

            from formulations.kernels.rational import set_precision, to_flint

            with set_precision(arithmetic.bits):
                return arb(to_flint(low)).union(arb(to_flint(high)))
        if self.ok and low <= 0 <= high:
            return 0.0
        # The dual value errs only to second order in the multipliers.
        return float(min(max(self.evaluation.dual.midpoint, low), high))

    @property
    def values(self) -> dict[str, Number]:
        """The variables by name. For a formulation: w if the kernel is linear, b and `offsets`."""
        if self.point is not None:
            return self.point.values
        return ({} if self.w is None else {"w": self.w}) | {"b": self.b} | self.offsets

    @property
    def multipliers(self) -> dict[str, Number]:
        """By constraint label. For a formulation: `alpha`, split by the constraints on its rows.

        For a CVXPY problem that is proven infeasible, these are a Farkas vector.
        """
        if self.point is not None:
            return self.point.multipliers
        labels = self.model.constraints
        return dict(zip(labels, self.alpha if len(labels) > 1 else [self.alpha], strict=True))

    @cached_property
    def alpha(self) -> Array:
        """One per row; for regression the two rows α and α*; for multiclass a column per class."""
        return self._convert_output(
            self.evaluation.form.box.convert_to_alpha(self.evaluation.submitted)
        )

    @cached_property
    def coef(self) -> Array:
        return self._convert_output(self.evaluation.coef)

    @cached_property
    def support(self) -> Array:
        return find_nonzero_rows(self.evaluation.coef)

    @cached_property
    def w(self) -> Array | None:
        """The weights if the kernel is linear. For SVDD, the centre."""
        if (w := self.evaluation.values.w) is None:
            return None
        form = self.evaluation.form
        return self._convert_output(form.intercept.translate_w(w, form.space.origin))

    def _convert_intercept(self, b: Array) -> Number:
        """The decision function's b for the rows as given, from the form's intercepts."""
        intercept = self.evaluation.form.equalities.get_function_intercept(b)
        return to_fractions(intercept) - self.evaluation.displacement

    @cached_property
    def b(self) -> Number:
        return self._convert_output(self._convert_intercept(self.evaluation.b))

    @cached_property
    def offsets(self) -> dict[str, Number]:
        """The primal's other scalars: rho, R2, margin or epsilon."""
        offsets = self.model.offsets(self.evaluation.b, self.evaluation.values.norm2)
        return {name: self._convert_output(value) for name, value in offsets.items()}

    @cached_property
    def intervals(self) -> dict[str, Array]:
        """The range of optimal values of b and of each of `offsets`, as (low, high).

        For multiclass there is a range for each class, with the first class's bias fixed.
        """
        low, high = degeneracy.compute_intercept_ranges(self.evaluation).T
        with np.errstate(invalid="ignore"):
            ranges = {"b": np.stack([self._convert_intercept(b) for b in (low, high)], axis=-1)}
            # A margin variable is the difference of two intercepts.
            corners = [low, high] if len(low) != 2 else [[low[0], high[1]], [high[0], low[1]]]
            ends = [self.model.offsets(np.array(b), self.evaluation.values.norm2) for b in corners]
        ranges |= {name: np.array(sorted(end[name] for end in ends)) for name in self.offsets}
        return {name: self._convert_output(pair) for name, pair in ranges.items()}

    @property
    def b_interval(self) -> tuple[Number, ...] | Array:
        interval = self.intervals["b"]
        return tuple(interval.tolist()) if interval.ndim == 1 else interval

    @cached_property
    def alpha_unique(self) -> bool | None:
        """Whether these are the only optimal multipliers; None if that is too costly to tell."""
        return degeneracy.are_multipliers_unique(self.evaluation) if self.ok else None

    @cached_property
    def idle(self) -> Array:
        """The rows that lie on the margin although their multipliers are 0."""
        return degeneracy.find_idle_rows(self.evaluation)

    @cached_property
    def slackness(self) -> Slackness:
        """The region of each row, with its α, μ, ξ and decision value."""
        return Slackness.from_evaluation(self.evaluation)

    @cached_property
    def geometry(self) -> dict[str, float]:
        values, bounds = self.evaluation.values, self.certificate.bounds
        # ½‖w − w*‖² is at most the gap, so a shorter w is indistinguishable from 0.
        gap = (bounds.high - bounds.low) / self.evaluation.form.scale if self.ok else 0
        norm = float(values.norm2) ** 0.5 if values.norm2 > values.norm2_error + 2 * gap else 0.0
        return self.model.compute_geometry(
            norm, {name: float(x) for name, x in self.offsets.items()}
        )

    @cached_property
    def function(self) -> DecisionFunction:
        return build_decision_function(self.evaluation, self.support)

    def decision_function(self, X: ArrayLike, diagonal: ArrayLike | None = None) -> Array:
        """f(x); positive inside for One-Class and SVDD; one column per class for multiclass.

        `diagonal` is k(x, x), which only SVDD with a precomputed kernel needs, for new rows.
        """
        if (
            diagonal is None
            and self.function.is_ball
            and isinstance(self.model.kernel, Precomputed)
        ):
            K = to_dense(validation.validate_matrix(X))
            diagonal = K.diagonal() if np.array_equal(K, to_dense(self.model.X)) else None
        return self.function(X, diagonal)

    def predict(self, X: ArrayLike, diagonal: ArrayLike | None = None) -> Array:
        """Labels as given; values for regression; +1 inside and −1 outside for novelty."""
        return self.function.convert_to_predictions(self.decision_function(X, diagonal))

    def format_scalars(self) -> list[tuple[str, str]]:
        """b and the offsets as text, each with its optimal range if that is not a point."""
        rows = []
        for name, value in ({"b": self.b} | self.offsets).items():
            text, (low, high) = format_value(value), self.intervals[name].T
            if np.ndim(low) == 0 and low < high:
                text += f", or any in [{format_value(low)}, {format_value(high)}]"
            rows.append((name, text))
        return rows

    def render_blocks(self) -> list[Block]:
        rows = [("p*", format_value(self.value, 12))]
        if self.point is not None and self.verdict == "undecided":
            rows = [("best estimate of p*", rows[0][1])]
        if self.point is not None:
            values = Table("", (), [*rows, *self.values.items()])
            multipliers = Table(self._multiplier_title, (), list(self.multipliers.items()))
            tables = [values, multipliers] if multipliers.rows else [values]
            return [self.format_headline(), *self.certificate.render_proof(), *tables]
        rows += [] if self.w is None else [("w", format_value(self.w))]
        alpha = format_value(self.alpha) + (", not unique" if self._is_alpha_ambiguous else "")
        lines = [
            f"  {name} = {text}" for name, text in [*rows, *self.format_scalars(), ("α", alpha)]
        ]
        proof = f"{self.solver}, {self.evaluation.arithmetic.name} proof"
        summary = [
            ("support vectors", f"{len(self.support)} of {self.model.rows}"),
            ("proven", self.certificate.format_bounds(15)),
            ("relative gap", f"{self.gap:.2g} ({proof})"),
        ]
        warning = [] if self.ok else [self.format_headline()]
        return [repr(self.model), *warning, "\n".join(lines), Table("", (), summary)]

    @cached_property
    def latex(self) -> str:
        """The optimum, the point and the multipliers as an `align*`, for the package amsmath.

        Fractions are given in full. Any other number is rounded, and follows ≈.
        """
        exact = self.certificate.exact and isinstance(self.value, Fraction)

        def typeset_row(name: str, value: Number) -> tuple[str, str]:
            return name, ("= " if exact else r"\approx ") + typeset_value(value, exact)

        if not self.ok:
            return typeset_equations([("No optimum", [("", typeset_text(self.reason))])])
        point = []
        for name, value in self.values.items():
            left, right = typeset_row(typeset_name(name), value)
            interval = self.intervals.get(name) if self.point is None else None
            if interval is not None and interval.ndim == 1 and interval[0] < interval[1]:
                right += rf"\quad \text{{or any in }} {typeset_value(list(interval), exact)}"
            point.append((left, right))
        multipliers = [typeset_row(typeset_name(k), v) for k, v in self.multipliers.items()]
        if self.point is None and len(multipliers) == 1:
            multipliers = [(typeset_name("alpha"), multipliers[0][1])]
        notes = [("", typeset_text(note)) for note in self.certificate.notes]
        if self.point is None and self._is_alpha_ambiguous:
            notes.append(("", typeset_text("the multipliers are not unique")))
        optimum = [typeset_row("p^*", self.value)]
        return typeset_equations(
            [
                ("Optimum", optimum),
                ("Point", point),
                (self._multiplier_title, multipliers),
                ("Note", notes),
            ]
        )

    @property
    def _multiplier_title(self) -> str:
        return "Farkas vector" if self.status is SolverStatus.INFEASIBLE else "Multipliers"

    @property
    def _is_alpha_ambiguous(self) -> bool:
        return self.model.rows <= MAX_UNIQUENESS_ROWS and self.alpha_unique is False

    def _repr_latex_(self) -> str | None:
        is_rational = self.ok and self.certificate.exact and isinstance(self.value, Fraction)
        return self.latex if is_rational and len(self.latex) <= MAX_TYPESET_LENGTH else None

    def _repr_html_(self) -> str | None:
        """None if there is LaTeX, because Jupyter would prefer the HTML."""
        return None if self._repr_latex_() else super()._repr_html_()

    def get_fields(self) -> dict[str, object]:
        names = ["values", "multipliers"]
        if self.point is None:
            names = ["alpha", "coef", "b", "w", "offsets", "intervals", "support"]
        names = ["ok", "solver", "value", "gap", *names, "certificate"]
        return {name: getattr(self, name) for name in names}

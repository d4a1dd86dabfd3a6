"""What `verify` returns: the primal and the dual side by side, and one verdict."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from itertools import combinations
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from duality.bounds.certificate import Certificate
from duality.bounds.complementary_slackness import Slackness
from duality.bounds.kkt_residuals import CONDITIONS, KKT, Residual
from duality.bounds.problem_proof import ConflictRow, ProblemStatus
from duality.driver.solution import Solution
from duality.results.base import Block, Table, format_value
from duality.results.verdict import CheckOutcome, CheckResult
from duality.verification.run import Run, Side
from duality.verification.slater import SlaterCheck
from formulations import Formulation, InputError
from formulations.arrays import Number

if TYPE_CHECKING:
    import cvxpy as cp

    from duality.files.scaling import Standardizer
    from duality.plots.html_page import Page

UNATTAINED_NOTE = (
    "The bounds agree, but this point misses the KKT conditions: the optimum may not be attained, "
    "or may have no multipliers."
)
MAX_WIDE_COLUMNS = 3  # with more runs, the KKT table has no room for row indices
FRACTION_ROUNDING = 1e-9  # of a sum of weights that is compared with ν


@dataclass(frozen=True, repr=False, eq=False)
class Report(CheckResult):
    """The comparison of a problem's primal and dual.

    Attributes
    ----------
    solution : Solution
        The optimum with which the runs are compared. That of a formulation is proven.
    runs : sequence of Run
        Each is one solver's answer to one side.
    slater : SlaterCheck or None
        The search for an interior point. A formulation needs none.
    problem : cvxpy.Problem or None
        The primal; None for a formulation.
    """

    outcome: CheckOutcome
    solution: Solution
    runs: Sequence[Run]
    tol: float
    notes: Sequence[str] = ()
    slater: SlaterCheck | None = None
    problem: cp.Problem | None = None

    @property
    def model(self) -> Formulation:
        return self.solution.model

    @property
    def value(self) -> float:
        return self.solution.value

    @property
    def lower(self) -> float:
        return self.solution.certificate.lower

    @property
    def upper(self) -> float:
        return self.solution.certificate.upper

    @property
    def status(self) -> ProblemStatus:
        if (point := self.solution.point) is not None:
            return point.status
        return ProblemStatus.OPTIMAL if self.solution.gap < np.inf else ProblemStatus.UNKNOWN

    @property
    def is_proven(self) -> bool:
        """Whether `status` is proven."""
        point = self.solution.point
        return self.status is ProblemStatus.OPTIMAL if point is None else point.proof.is_proven

    @property
    def conflict(self) -> list[ConflictRow]:
        """If the problem is infeasible: an irreducible infeasible subset, as (label, index)."""
        return [] if self.solution.point is None else self.solution.point.proof.conflict

    @property
    def certificate(self) -> Certificate:
        return self.solution.certificate

    @property
    def kkt(self) -> KKT:
        return self.solution.certificate.kkt

    @property
    def slackness(self) -> Slackness:
        return self.solution.slackness

    def get_run(self, side: str) -> Run:
        """The first run of `side` that agrees with the optimum, or else its first run."""
        return min((run for run in self.runs if run.side == side), key=lambda run: not run.ok)

    @cached_property
    def gaps(self) -> dict[str, float]:
        """The relative differences between a formulation's primal, dual and SMO values."""
        magnitude = float(self.solution.certificate.bounds.compute_magnitude(self.model.form))
        runs = map(self.get_run, (Side.PRIMAL, Side.DUAL, Side.SMO))
        values = [(run.side, run.value) for run in runs if run.value is not None]
        return {f"{a} − {b}": (x - y) / magnitude for (a, x), (b, y) in combinations(values, 2)}

    @cached_property
    def geometry(self) -> dict[str, Number]:
        solution, form = self.solution, self.model.form
        support = f"{len(solution.support)}, of which {self.at_bound} at the bound"
        figures: dict[str, Number] = {"support vectors": support, **solution.geometry}
        if form.equalities.required_sum:
            weights = self.model.weights / self.model.n
            nu = form.equalities.required_sum / np.sum(form.box.width[: self.model.rows])
            figures["ν bounds"] = (
                f"violators {weights[self.slackness.region > 1].sum():.4g} ≤ ν = {nu:.4g}"
            )
            # This fails for a tube of width 0, where both multipliers of a row can be positive.
            if (support_weight := weights[solution.support].sum()) >= nu - FRACTION_ROUNDING:
                figures["ν bounds"] += f" ≤ support vectors {support_weight:.4g}"
        return figures

    @property
    def at_bound(self) -> int:
        """The number of rows with a multiplier at its upper bound."""
        beta, box = self.solution.evaluation.submitted, self.solution.evaluation.form.box
        return len(np.unique(box.row[(np.abs(beta) == box.width) & (beta != 0)]))

    def render_value_table(self) -> Table:
        if self.slater is not None:
            return self._render_problem_values()
        rows = []
        for run in self.runs:
            errors = run.error, run.multipliers_error, run.b_error, run.decision_error
            cells = map(_format_error, errors)
            rows.append((run.name, format_value(run.value, 12), *cells, _format_agreement(run)))
        header = ("", "value", "error", "dual objective", "b", "f(x)", "")
        return Table("Optimal values, and relative errors against the proven optimum", header, rows)

    def render_kkt_table(self) -> Table:
        columns = {run.name: run.kkt.residuals for run in self.runs if run.kkt}
        is_wide = len(columns) <= MAX_WIDE_COLUMNS
        cells: dict[tuple[str, str], dict[str, str]] = {}
        for name, residuals in columns.items():
            for residual in residuals:
                row = cells.setdefault((residual.condition, residual.name), {})
                row[name] = _format_residual(residual, with_index=is_wide)
        keys = sorted(cells, key=lambda key: CONDITIONS.index(key[0]))
        rows = [(*key, *(cells[key].get(name, "-") for name in columns)) for key in keys]
        names = [name if is_wide else name.replace(", ", "\n") for name in columns]
        title = f"KKT residuals (scale-free, tolerance {self.tol**0.5:g}; @ marks the worst row)"
        return Table(title, ("condition", "of", *names), rows)

    def save(
        self,
        path: str | Path,
        names: Sequence[str] = (),
        about: Sequence[str] = (),
        target_name: str = "y",
        scaling: Standardizer | None = None,
    ) -> None:
        """Write the report as one HTML page, with the typeset derivation.

        Parameters
        ----------
        about
            Paragraphs to show under the verdict.
        names, target_name
            For a formulation's plots: the names of the features, and of y in regression.
        scaling
            The map that gave a formulation's X. The axes then show the original units.
        """
        from duality.files.atomic import write_atomically
        from duality.plots.html_report import render_html_report

        if self.problem is None:
            write_atomically(path, render_html_report(self, names, about, target_name, scaling))
        elif len(names):
            raise InputError("names applies only to a formulation; give the variables names")
        else:
            write_atomically(path, self.build_problem_page(about).render_html())

    def build_problem_page(
        self, about: Sequence[str], kkt: KKT | None = None, rename: Callable[[str], str] = str
    ) -> Page:
        """For a CVXPY problem. `kkt` and `rename` substitute the user's names for indices."""
        from duality.verification.problem_page import ProblemPageWriter

        assert self.slater is not None
        kkt = self.kkt if kkt is None else kkt
        notes, table = self._write_kkt_notes(), self.render_value_table()
        writer = ProblemPageWriter(
            self.problem, self.certificate, kkt, notes, table, self.slater, rename
        )
        return writer.build_page(self.outcome, about)

    def render_blocks(self) -> list[Block]:
        if self.slater is not None:
            return self._render_problem(self.slater)
        solution = self.solution
        gaps = ", ".join(f"{name} {gap:.1e}" for name, gap in self.gaps.items())
        geometry = [*solution.format_scalars(), *self.geometry.items()]
        if solution.alpha_unique is False:
            geometry += [("α", "not unique, so solvers are compared by value and by f(x)")]
        if len(solution.idle):
            geometry += [
                ("on the margin with α = 0", f"rows {format_value(solution.idle.tolist())}")
            ]
        return [
            repr(self.model),
            self.render_value_table(),
            f"  gaps: {gaps}\n  proven: {solution.certificate.format_bounds(14)}",
            self.render_kkt_table(),
            self.slackness.render_summary(),
            Table("Geometry", (), geometry),
            "",
            *self.notes,
            self.format_headline(),
        ]

    def _render_problem_values(self) -> Table:
        rows = []
        for run in self.runs:
            value, error = format_value(run.value, 10), _format_error(run.error)
            rows.append((run.name, run.status, value, error, _format_agreement(run)))
        header = ("", "status", "value", "error", "")
        return Table("Optimal values, and relative errors against p*", header, rows)

    def _write_kkt_notes(self) -> list[str]:
        return [UNATTAINED_NOTE] if self.ok and self.kkt.violated else []

    def _render_problem(self, slater: SlaterCheck) -> list[Block]:
        blocks: list[Block] = [self.format_headline() + ".", *self.certificate.render_proof()]
        if self.runs:
            blocks.append(self.render_value_table())
        if self.kkt.residuals:
            blocks.append(self.kkt.render_table())
        blocks += [*self._write_kkt_notes(), f"\n{slater.describe()}"]
        if slater.point:
            blocks.append(Table("", (), list(slater.point.items())))
        return blocks

    def get_fields(self) -> dict[str, object]:
        names = "verdict", "reason", "value", "lower", "upper", "tol", "status", "notes"
        solution, common = self.solution, {name: getattr(self, name) for name in names}
        common["proven"] = self.is_proven
        if self.slater is not None:
            answers = {
                r.side: {"status": r.status, "value": r.value, "gap": r.error} for r in self.runs
            }
            return common | {
                "conflict": self.conflict,
                "solver": solution.solver,
                "answers": answers,
                "point": solution.values,
                "kkt": self.kkt if self.kkt.residuals else None,
                "slater": asdict(self.slater),
            }
        return common | {
            "model": repr(self.model),
            "rows": self.model.rows,
            "features": self.model.X.shape[1],
            "gaps": self.gaps,
            "runs": [vars(run) | {"ok": run.ok} for run in self.runs],
            "b": solution.b,
            "intervals": solution.intervals,
            "support": len(solution.support),
            "at_bound": self.at_bound,
            "slackness": self.slackness.counts,
            "geometry": solution.offsets | self.geometry,
        }


def _format_agreement(run: Run) -> str:
    return "agrees" if run.ok else "no answer" if run.value is None else "inaccurate"


def _format_error(error: float | None) -> str:
    return "-" if error is None else f"{error:.1e}"


def _format_residual(residual: Residual, with_index: bool) -> str:
    text = f"{residual.size:.0e}" if residual.size else "0"
    return f"{text} @{residual.worst[0]}" if residual.worst and with_index else text

"""Complementary slackness by row: each row's region, multipliers and slack variable."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np

from duality.bounds.degeneracy import compute_slack_tolerance
from duality.bounds.evaluation import CandidateEvaluation
from duality.results.base import Block, Result, Table
from formulations.arrays import Array, to_floats

INACTIVE, ACTIVE, VIOLATED, MISCLASSIFIED = range(4)  # indices into `region_names`


@dataclass(frozen=True, repr=False, eq=False)
class Slackness(Result):
    """One entry per row. Where a row has several constraints, α is the sum of their multipliers.

    `value` is y·f for two classes, the true class's score less the highest other score for more,
    y − f for regression, and the decision value for novelty detection.
    """

    region_names: tuple[str, ...]
    region: Array  # an index into `region_names`
    alpha: Array
    mu: Array  # the multiplier of ξ ≥ 0; infinite for a hard constraint
    xi: Array
    value: Array
    value_name: str

    @classmethod
    def from_evaluation(cls, evaluation: CandidateEvaluation) -> Self:
        model, form, box = evaluation.model, evaluation.form, evaluation.form.box
        n, score_scale = model.rows, form.intercept.score_scale
        alpha, cap = to_floats(box.convert_to_alpha(evaluation.submitted)), np.zeros(n)
        cap[box.row] = to_floats(box.cap)
        f = to_floats(evaluation.values.f + form.equalities.get_function_intercept(evaluation.b))
        if box.output_shape:
            is_true_class = box.sum_by_row(box.sign > 0)
            value = f[is_true_class] - np.where(is_true_class, -np.inf, f).max(axis=1)
            slack, alpha, name = 1 - value, alpha.sum(axis=1), "margin"
        else:
            slack = evaluation.slacks.reshape(-1, n).max(axis=0)
            alpha = alpha.reshape(-1, n).sum(axis=0)
            value, name = -slack * score_scale, "f"
            if model.task != "novelty":
                y = model.y  # type: ignore[attr-defined]
                value, name = (y * f, "y·f") if model.task == "binary" else (y - f, "y − f")
        tol = compute_slack_tolerance(evaluation)
        region = np.digitize(slack, [-tol, np.nextafter(tol, np.inf)])
        if len(model.region_names) > MISCLASSIFIED:
            region[(region == VIOLATED) & (value < -tol)] = MISCLASSIFIED
        xi = np.where(region > ACTIVE, slack * score_scale, 0)
        return cls(model.region_names, region, alpha, np.maximum(cap - alpha, 0), xi, value, name)

    @property
    def counts(self) -> dict[str, int]:
        return {name: int((self.region == k).sum()) for k, name in enumerate(self.region_names)}

    @property
    def _columns(self) -> dict[str, Array]:
        return {"α": self.alpha, "μ": self.mu, "ξ": self.xi, self.value_name: self.value}

    def render_summary(self) -> Table:
        rows = [
            (name, count, *(_format_range(c[self.region == k]) for c in self._columns.values()))
            for k, (name, count) in enumerate(self.counts.items())
        ]
        return Table("Complementary slackness", ("region", "rows", *self._columns), rows)

    def render_table(self, rows: Iterable[int] | None = None) -> Table:
        """One line for each index in `rows`, by default for all."""
        columns = self._columns
        cells = [
            (int(i), self.region_names[self.region[i]], *(c[i] for c in columns.values()))
            for i in (range(len(self.region)) if rows is None else rows)
        ]
        return Table("Row by row", ("row", "region", *columns), cells)

    def render_blocks(self) -> list[Block]:
        return [self.render_summary(), self.render_table()]

    def get_fields(self) -> dict[str, object]:
        columns = {name: getattr(self, name) for name in ("alpha", "mu", "xi", "value")}
        return {"counts": self.counts, "place": np.array(self.region_names)[self.region], **columns}


def _format_range(values: Array) -> str:
    if not len(values):
        return "-"
    low, high = (f"{end + 0.0:.4g}" for end in (values.min(), values.max()))
    return low if low == high else f"{low} … {high}"

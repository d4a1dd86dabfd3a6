"""The four KKT conditions as scale-free residuals, for our formulations and for any problem."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from duality.results.base import Block, Table
from duality.results.verdict import CheckOutcome, CheckResult

PRIMAL = "primal feasibility"
DUAL = "dual feasibility"
STATIONARITY = "stationarity"
SLACKNESS = "complementary slackness"
CONDITIONS = (PRIMAL, DUAL, STATIONARITY, SLACKNESS)
MAX_REPORTED_INDICES = 3


@dataclass(frozen=True)
class Residual:
    """The violation of one condition by the constraint or variable `name`."""

    condition: str
    name: str
    size: float
    worst: tuple[Any, ...] = ()  # the rows or index tuples of the largest entries, descending

    @classmethod
    def from_sizes(
        cls, condition: str, name: str, sizes: ArrayLike, rows: ArrayLike | None = None
    ) -> Residual:
        """From elementwise `sizes`, where NaN counts as ∞. `rows` has each element's index."""
        sizes = np.asarray(sizes, dtype=float).ravel()
        sizes = np.where(np.isnan(sizes), np.inf, sizes)
        size, count = float(sizes.max(initial=0.0)) + 0.0, MAX_REPORTED_INDICES
        if sizes.size <= 1:
            return cls(condition, name, size)
        largest = np.flatnonzero(sizes > 0)
        if len(largest) > count:
            largest = largest[np.argpartition(-sizes[largest], count - 1)[:count]]
        largest = largest[np.argsort(-sizes[largest], kind="stable")]
        indices = (largest if rows is None else np.asarray(rows)[largest]).tolist()
        distinct = dict.fromkeys(tuple(i) if isinstance(i, list) else i for i in indices)
        return cls(condition, name, size, tuple(distinct))


@dataclass(frozen=True, repr=False)
class KKT(CheckResult):
    """`residuals`, and the size `tol` up to which they count as zero."""

    residuals: Sequence[Residual]
    tol: float

    @property
    def violated(self) -> list[Residual]:
        """The residuals above `tol`, in the order of the four conditions."""
        violated = (r for r in self.residuals if r.size > self.tol)
        return sorted(violated, key=lambda r: (CONDITIONS.index(r.condition), -r.size))

    @property
    def outcome(self) -> CheckOutcome:
        if first := next(iter(self.violated), None):
            return CheckOutcome("fail", f"{first.condition} is violated for {first.name}")
        return CheckOutcome("pass", "the KKT conditions hold")

    def __getitem__(self, condition: str) -> float:
        """The largest residual of one of the four conditions."""
        if condition not in CONDITIONS:
            raise KeyError(f"{condition!r} is not one of {CONDITIONS}")
        return max((r.size for r in self.residuals if r.condition == condition), default=0.0)

    def render_blocks(self) -> list[Block]:
        return [self.render_table()]

    def render_table(self) -> Table:
        rows = []
        for r in sorted(self.residuals, key=lambda r: CONDITIONS.index(r.condition)):
            verdict, indices = "fail" if r.size > self.tol else "pass", ", ".join(map(str, r.worst))
            rows.append((r.condition, r.name, f"{r.size:.1e}", verdict, indices))
        title = f"KKT conditions (scale-free, tolerance {self.tol:g})"
        return Table(title, ("condition", "of", "residual", "", "worst at"), rows)

    def get_fields(self) -> dict[str, object]:
        return {"ok": self.ok, "tol": self.tol, "residuals": [asdict(r) for r in self.residuals]}

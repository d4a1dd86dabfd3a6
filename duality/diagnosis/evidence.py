"""An answer to a model, and the test of whether it solves an alternative problem."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from duality.api import certify, solve
from duality.bounds import formulation_kkt
from duality.bounds.arithmetic import Float64Arithmetic
from duality.bounds.candidate import read_candidate
from duality.bounds.evaluation import CandidateEvaluation, evaluate_candidate
from duality.bounds.kkt_residuals import KKT, Residual
from duality.diagnosis.alternative_problems import build_alternative
from duality.diagnosis.causes import Alternative
from duality.diagnosis.multiplier_scaling import MULTIPLIER_NAMES, Keywords, normalise_answer
from duality.driver.solution import Solution
from formulations import Formulation, InputError
from formulations.arrays import Array

CACHED_ANSWERS = 16  # by a function of the evidence: the controls are tested for each failure
MAX_TOL = 0.5  # `certify` requires tol < 1
# Most alternatives are far off, which their KKT residuals show without a solve.
MIN_SCREENING_TOL, SCREENING_TOL_FACTOR = 0.01, 30


@dataclass(frozen=True, eq=False)
class Evidence:
    """An answer to a model, as the keywords of `certify`.

    Attributes
    ----------
    probe : (Z, f), optional
        The solver's own values of ⟨w, Φ(z)⟩ + b. The first rows of Z are the training rows.
    """

    model: Formulation
    answer: Keywords
    probe: tuple[Array, Array] | None = None
    _cache: dict[tuple[Alternative | None, float], bool | None] = field(
        default_factory=dict, init=False
    )

    @cached_property
    def evaluation(self) -> CandidateEvaluation:
        candidate = read_candidate(self.model, **self.answer)
        return evaluate_candidate(self.model, candidate, Float64Arithmetic())

    @property
    def has_multipliers(self) -> bool:
        return bool(self.answer.keys() & MULTIPLIER_NAMES)

    @property
    def has_scalar_dual(self) -> bool:
        """Whether it has the multipliers of one decision function, which `Violations` needs."""
        return self.has_multipliers and self.model.form.box.outputs == 1

    @cached_property
    def multiplier_evaluation(self) -> CandidateEvaluation:
        """`evaluation` with the function that the multipliers give, and not that of w."""
        if "w" not in self.answer:
            return self.evaluation
        return Evidence(self.model, {k: v for k, v in self.answer.items() if k != "w"}).evaluation

    @cached_property
    def optimum(self) -> Solution:
        return solve(self.model)

    def select_core_answer(self, model: Formulation) -> Keywords:
        """The multipliers, or else w: a wrong b must not hide which `model` they solve."""
        if self.has_multipliers:
            return {k: v for k, v in self.answer.items() if k in MULTIPLIER_NAMES}
        return {"w": self.answer["w"]} if model.form.equalities.count else self.answer

    def find_infeasibilities(self, tol: float) -> list[Residual]:
        """The constraints of the dual that the multipliers violate by more than `tol`."""
        evaluation = self.evaluation
        if not self.has_multipliers:
            return []
        scale = evaluation.multiplier_scale
        residuals = formulation_kkt.check_multiplier_feasibility(evaluation, scale)
        return list(KKT(residuals, tol).violated)

    @cached_property
    def core_error(self) -> float:
        """An estimate of the core answer's relative error in the objective.

        That is of second order in α, so infeasible multipliers count their squared distance.
        """
        evaluation = Evidence(self.model, self.select_core_answer(self.model)).evaluation
        value = evaluation.dual.low if self.has_multipliers else evaluation.primal.high
        magnitude = self.optimum.certificate.bounds.compute_magnitude(self.model.form)
        error = float(np.nan_to_num(abs(value - self.optimum.value) / magnitude, nan=np.inf))
        return max(error, evaluation.projection_distance**2 if self.has_multipliers else 0)

    def is_optimal_for(self, alternative: Alternative | None, tol: float) -> bool | None:
        """Whether the core answer solves `alternative` within `tol`; None if that does not apply.

        With `alternative=None` the problem is the model itself.
        """
        if (key := (alternative, tol)) not in self._cache:
            model = build_alternative(self.model, alternative) if alternative else self.model
            self._cache[key] = (
                None if model is None else _is_solution(model, self.select_core_answer(model), tol)
            )
        return self._cache[key]

    def is_wholly_optimal_for(self, alternative: Alternative, tol: float) -> bool:
        """Whether every part of the answer solves `alternative` within `tol`."""
        model = build_alternative(self.model, alternative)
        return model is not None and _is_solution(model, self.answer, tol)


def _is_solution(model: Formulation, answer: Keywords, tol: float) -> bool:
    try:
        evidence = Evidence(model, normalise_answer(model, answer))
        residuals = formulation_kkt.compute_kkt_residuals(evidence.evaluation)
        if not KKT(residuals, max(MIN_SCREENING_TOL, SCREENING_TOL_FACTOR * tol)).ok:
            return False
        return certify(model, **evidence.answer, tol=min(tol, MAX_TOL)).ok
    except InputError:
        return False

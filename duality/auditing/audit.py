"""`audit`: the distance of a trained model from the optimum of its training problem."""

import logging
import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from duality.api import certify
from duality.auditing.from_estimator import get_estimator_type, read_estimator, unwrap_estimator
from duality.auditing.from_file import FileOptions, check_rounded_vectors, read_model_file
from duality.auditing.outputs import check_outputs
from duality.auditing.trained_model import (
    NOVELTY_TYPES,
    REGRESSOR_TYPES,
    Estimator,
    TrainedSubproblem,
    require_training_data,
)
from duality.bounds.certificate import Certificate
from duality.bounds.kkt_residuals import KKT
from duality.diagnosis.causes import Explanation, Fault
from duality.diagnosis.evidence import Evidence
from duality.diagnosis.explanation import explain_failure
from duality.files import LibsvmModel, read_libsvm_model
from duality.results.base import Block, Table, format_value
from duality.results.verdict import CheckOutcome, CheckResult, combine_verdicts
from formulations import Formulation, InputError, validation
from formulations.arrays import Array, Matrix


@dataclass(frozen=True)
class AuditedProblem:
    """One optimisation problem of the model, such as one pair of classes."""

    name: str
    model: Formulation
    certificate: Certificate
    diagnosis: Sequence[Explanation]

    @property
    def excess(self) -> float | None:
        """(objective − p*)/|p*|: a lower bound on a fail, and otherwise an upper bound."""
        certificate = self.certificate
        if certificate.evaluation is None or certificate.primal is None:
            return None
        optimum = certificate.upper if certificate.verdict == "fail" else certificate.lower
        magnitude = certificate.bounds.compute_magnitude(certificate.evaluation.form)
        return max(certificate.primal - float(optimum), 0) / float(magnitude)


@dataclass(frozen=True, repr=False)
class Audit(CheckResult):
    """A certificate for each of a model's problems. `lower` and `upper` bound their summed p*.

    `output_faults` names the outputs, such as `coef_`, that contradict the certified ones.
    """

    description: str
    problems: Sequence[AuditedProblem]
    notes: Sequence[str]
    output_faults: Sequence[Explanation] = ()

    @property
    def worst(self) -> AuditedProblem:
        """Of the problems with the worst verdict, the one with the largest `excess`."""
        verdict = combine_verdicts(p.certificate.verdict for p in self.problems)
        deciding = (p for p in self.problems if p.certificate.verdict == verdict)
        return max(deciding, key=lambda p: p.excess or 0)

    @property
    def outcome(self) -> CheckOutcome:
        if self.output_faults:
            return CheckOutcome("fail", "the model's outputs contradict each other")
        worst = self.worst
        prefix = f"{worst.name}: " if len(self.problems) > 1 else ""
        return CheckOutcome(worst.certificate.verdict, prefix + worst.certificate.reason)

    @property
    def diagnosis(self) -> list[str]:
        return list(map(str, self.output_faults or self.worst.diagnosis))

    @property
    def kkt(self) -> KKT:
        return self.worst.certificate.kkt

    @property
    def lower(self) -> float:
        return _sum_towards([p.certificate.lower for p in self.problems], -math.inf)

    @property
    def upper(self) -> float:
        return _sum_towards([p.certificate.upper for p in self.problems], math.inf)

    def render_blocks(self) -> list[Block]:
        worst = self.worst
        blocks: list[Block] = [self.format_headline(), *(f"Cause: {d}" for d in self.diagnosis)]
        blocks += [f"{self.description}, as {worst.model!r}.", *self.notes]
        if len(self.problems) > 1:
            header = ("problem", "", "objective", "p* from", "p* to", "excess", "cause")
            blocks.append(Table("Problems", header, list(map(_render_row, self.problems))))
        return blocks + worst.certificate.render_blocks()[1:]

    def get_fields(self) -> dict[str, object]:
        problems = [
            {"name": p.name, "model": repr(p.model), "excess": p.excess}
            | {"diagnosis": list(map(str, p.diagnosis)), "certificate": p.certificate}
            for p in self.problems
        ]
        names = ("verdict", "reason", "diagnosis", "lower", "upper", "description", "notes")
        return {name: getattr(self, name) for name in names} | {"problems": problems}


def _sum_towards(values: list[float], direction: float) -> float:
    return values[0] if len(values) == 1 else math.nextafter(math.fsum(values), direction)


def _render_row(problem: AuditedProblem) -> tuple[object, ...]:
    certificate, causes = problem.certificate, "; ".join(d.claim for d in problem.diagnosis)
    values = certificate.primal, certificate.lower, certificate.upper
    return problem.name, certificate.verdict, *values, format_value(problem.excess, 2), causes


def audit(
    fitted: Estimator | LibsvmModel | str | os.PathLike[str],
    X: Matrix,
    y: ArrayLike | None = None,
    *,
    sample_weight: ArrayLike | None = None,
    tol: float = 1e-3,
    C: float | None = None,
    nu: float | None = None,
    epsilon: float | None = None,
    class_weight: Mapping[Any, float] | None = None,
) -> Audit:
    """Prove how far a trained model is from the optimum on its training data.

    Parameters
    ----------
    fitted
        An estimator of `sklearn.svm` or `duality.estimators`, also inside a Pipeline or a search;
        or a LIBSVM model file, as a path or a `LibsvmModel`.
    X, y, sample_weight
        The arguments that were passed to `fit`.
    tol
        The largest relative error in the objective that passes.
    C, nu, epsilon, class_weight
        For a model file, which does not store them. By default the coefficients imply them.

    Raises
    ------
    InputError
        If the model solves an unsupported problem, or if either it was altered or it was
        trained on other data.
    """
    tol = validation.validate_number(tol, "tol", maximum=1)
    keywords = {"C": C, "nu": nu, "epsilon": epsilon, "class_weight": class_weight}
    options: FileOptions = {name: value for name, value in keywords.items() if value is not None}
    for name in options.keys() - {"class_weight"}:
        validation.validate_number(options[name], name, allow_zero=name == "epsilon")
    if isinstance(fitted, str | os.PathLike):
        fitted = read_libsvm_model(os.fspath(fitted))
    if isinstance(fitted, LibsvmModel):
        data = _validate_data(fitted.svm_type, X, y, sample_weight)
        trained = read_model_file(fitted, *data, options)
    else:
        fitted, X = unwrap_estimator(fitted, X)
        type_name = get_estimator_type(fitted)
        if options:
            raise InputError(
                f"{next(iter(options))} is for model files: an estimator stores its own."
            )
        data = _validate_data(type_name, X, y, sample_weight)
        trained = read_estimator(fitted, *data)
    problems = [_audit_subproblem(subproblem, tol) for subproblem in trained.subproblems]
    result = Audit(trained.description, problems, trained.notes)
    if result.verdict == "fail" or isinstance(fitted, LibsvmModel):
        return result
    return replace(result, output_faults=check_outputs(fitted, data[0], trained.support, tol))


def _validate_data(
    type_name: str, X: Matrix, y: ArrayLike | None, weights: ArrayLike | None
) -> tuple[Matrix, Array, Array | None]:
    """X, y and the sample weights. y is empty for novelty detection."""
    X = validation.validate_matrix(X)
    if type_name in NOVELTY_TYPES:
        y = np.empty(0)
    elif y is None:
        raise InputError(f"a model of type {type_name} needs y.")
    elif type_name in REGRESSOR_TYPES:
        y = validation.validate_vector(y, "y", X.shape[0])
    else:
        classes, indices = validation.encode_labels(y, X.shape[0])
        y = np.asarray(classes[indices])
    weights = None if weights is None else validation.validate_sample_weights(weights, X.shape[0])
    return X, y, weights


def _audit_subproblem(subproblem: TrainedSubproblem, tol: float) -> AuditedProblem:
    name, model, answer = subproblem.name, subproblem.model, subproblem.answer
    logging.getLogger("duality").info("Auditing %s %r", name, model)
    certificate, diagnosis = certify(model, **answer, tol=tol), []
    if certificate.verdict == "fail":
        diagnosis = _diagnose_failure(subproblem, certificate)
        if diagnosis[0].cause is not Fault.OTHER_KERNEL and not _is_unbalanced(subproblem, tol):
            require_training_data(subproblem, certificate)
    problem = AuditedProblem(name, model, certificate, diagnosis)
    if certificate.ok and subproblem.rounded_rows is not None:
        certificate = check_rounded_vectors(subproblem, certificate, problem.excess or 0)
    return replace(problem, certificate=certificate)


def _diagnose_failure(subproblem: TrainedSubproblem, certificate: Certificate) -> list[Explanation]:
    evidence = Evidence(subproblem.model, subproblem.answer)
    diagnosis = explain_failure(evidence, certificate, None, subproblem.stopping_violation)
    if subproblem.has_reached_max_iter and diagnosis[0].cause is Fault.UNIDENTIFIED:
        return [Explanation(Fault.STOPPED_EARLY, "its solver reached max_iter")]
    return diagnosis


def _is_unbalanced(subproblem: TrainedSubproblem, tol: float) -> bool:
    """Whether the coefficients do not sum to 0, which no other training data could explain."""
    coef = subproblem.answer.get("coef")
    if coef is None or subproblem.model.task == "novelty":
        return False
    return bool(abs(coef.sum()) > tol * np.linalg.norm(coef))

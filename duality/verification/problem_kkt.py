"""The KKT conditions of any DCP problem at a point."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, field
from numbers import Real
from typing import Any

import cvxpy as cp
import numpy as np
from numpy.typing import ArrayLike

from duality.bounds.certificate import NUMERICAL_NOTE
from duality.bounds.kkt_residuals import DUAL, KKT, PRIMAL, SLACKNESS, STATIONARITY, Residual
from duality.bounds.linearisation import ConstraintRows, Linearisation
from duality.bounds.problem_proof import ProblemProof
from duality.driver.problem_solve import prove_problem
from duality.expressions import problem_inspection
from duality.expressions.cones import compute_flat_indices, get_slack_expressions
from duality.expressions.cvxpy_adapter import set_leaf_value
from duality.expressions.problem_inspection import get_dense_value
from duality.results.base import Block, format_value
from duality.results.verdict import CheckOutcome
from duality.solvers.multiplier_search import MultiplierSearch
from duality.verification.objective_gap import (
    UNCHANGED_TERM_FRACTION,
    ObjectiveGap,
    measure_objective_gap,
)
from duality.verification.problem_regularity import find_missing_evidence
from formulations import InputError
from formulations.arrays import Array

PROVEN_NOTE = "The objective is compared with proven bounds on p*. The residuals are numerical."
DEFAULT_TOLERANCE = 1e-4  # Clarabel just reaches it on exponential and power cones

type ValueMap = Mapping[Any, ArrayLike]  # keys are names, indices or CVXPY objects


@dataclass(frozen=True, repr=False)
class Optimality(KKT):
    """The result of `kkt`.

    Attributes
    ----------
    value : float
        The objective at the point.
    gap : float
        The sum of multiplier times slack: the duality gap, if the point is stationary.
    multipliers : dict
        By name, the user's multipliers and the computed ones, such as that of `nonneg=True`.
    objective_gap : ObjectiveGap or None
        The comparison with the optimal value, which is made if the four conditions hold. Its
        `.better_point` is a feasible point with a better objective, if one refutes the point.
    missing_evidence : str or None
        Why small residuals do not confirm an optimum, as when constraints hold only in a limit.
    """

    value: float = np.nan
    gap: float = np.nan
    multipliers: dict[str, Array | list[Array]] = field(default_factory=dict)
    objective_gap: ObjectiveGap | None = None
    has_search_failed: bool = False
    missing_evidence: str | None = None

    @property
    def outcome(self) -> CheckOutcome:
        gap, outcome = self.objective_gap, super().outcome
        if gap is not None and gap.verdict != "pass":
            return CheckOutcome(gap.verdict, gap.format_reason())
        if outcome.verdict == "fail" and self.has_search_failed and self[PRIMAL] <= self.tol:
            return CheckOutcome("undecided", "the search for the missing multipliers failed")
        if outcome.verdict == "pass" and self.missing_evidence:
            return CheckOutcome("undecided", self.missing_evidence)
        return outcome

    @property
    def is_proven(self) -> bool:
        """Whether proven bounds on p* decided the comparison of the objective."""
        return self.objective_gap is not None and self.objective_gap.is_proven

    def render_blocks(self) -> list[Block]:
        return [
            self.format_headline() + ".",
            f"The objective is {format_value(self.value, 9)}, and the gap {self.gap:.1e}.",
            *super().render_blocks(),
            "\n" + (PROVEN_NOTE if self.is_proven else NUMERICAL_NOTE),
        ]

    def get_fields(self) -> dict[str, object]:
        fields = {"value": self.value, "gap": self.gap, "multipliers": self.multipliers}
        fields["objective_gap"] = asdict(self.objective_gap) if self.objective_gap else None
        return {"verdict": self.verdict, "proven": self.is_proven, **fields, **super().get_fields()}


def check_kkt(
    problem: cp.Problem,
    values: ValueMap | None = None,
    multipliers: ValueMap | None = None,
    tol: float = DEFAULT_TOLERANCE,
    proof: ProblemProof | None = None,
) -> Optimality:
    """`duality.kkt` for a CVXPY problem. `proof` saves proving its bounds again."""
    problem = problem_inspection.prepare_problem(problem)
    if problem_inspection.is_complex(problem):
        return _check_complex_kkt(problem, values or {}, tol)
    if values is None and multipliers is None:
        multipliers = problem_inspection.get_multipliers(problem)
    user_multipliers = _flatten_multipliers(problem, multipliers or {})
    with problem_inspection.preserve_values(problem), problem_inspection.suppress_cvxpy_warnings():
        _assign_values(problem, values or {})
        model = Linearisation(problem, tol)
        residuals = _check_primal_rows(model)
        if not model.is_finite:
            return Optimality(residuals, tol)
        search = MultiplierSearch(model, user_multipliers, tol)
        products = np.concatenate([[0.0], *map(search.compute_products, search.groups)])
        residuals += [*_check_stationarity(search), *_check_multipliers(search)]
        relative_gap = np.abs(products).sum() / search.objective_size
        # A large gap refutes the user's multipliers. Computed ones may merely be suboptimal.
        objective_gap, missing_evidence, is_gap_small = None, None, relative_gap <= tol
        if all(r.size <= tol for r in residuals) and (is_gap_small or not user_multipliers):
            proof = proof or prove_problem(problem, tol * UNCHANGED_TERM_FRACTION)
            objective_gap = measure_objective_gap(problem, model, tol, proof)
            residuals += objective_gap.get_residuals()
            if objective_gap.verdict == "pass":
                missing_evidence = find_missing_evidence(problem, proof, model.value)
        if objective_gap is None or is_gap_small:
            residuals.append(Residual.from_sizes(SLACKNESS, "the duality gap", relative_gap))
    all_multipliers = {}
    for rows in (*model.constraints, *model.attributes):
        arrays = [search.z[i] for i in compute_flat_indices(rows.shapes, search.slices[rows].start)]
        all_multipliers[rows.name] = arrays if len(arrays) > 1 else arrays[0]
    residuals, gap = _merge_residuals(residuals), float(products.sum())
    has_failed = not search.has_converged and objective_gap is None
    return Optimality(
        residuals,
        tol,
        model.value,
        gap,
        all_multipliers,
        objective_gap,
        has_failed,
        missing_evidence,
    )


def check_feasibility(
    problem: cp.Problem, values: ValueMap, tol: float
) -> tuple[float, list[Residual]]:
    """The objective and the primal residuals of a real, prepared problem, without multipliers."""
    with problem_inspection.preserve_values(problem), problem_inspection.suppress_cvxpy_warnings():
        _assign_values(problem, values)
        model = Linearisation(problem, tol)
        return model.value, _check_primal_rows(model)


def _check_primal_rows(model: Linearisation) -> list[Residual]:
    residuals = [
        _summarise_rows(PRIMAL, rows, rows.cones[0].compute_violation(rows.slacks, rows.sizes))
        for rows in (*model.constraints, *model.attributes, *model.domains)
    ]
    return residuals if model.is_finite else [*residuals, Residual(PRIMAL, "finite values", np.inf)]


def _check_complex_kkt(problem: cp.Problem, values: ValueMap, tol: float) -> Optimality:
    """Check the real and imaginary parts, with the best multipliers."""
    real, parts = problem_inspection.convert_to_real(problem), dict[int, Array]()
    for variable, value in _read_values(problem, values):
        parts |= real.split_value(variable, value)
    return check_kkt(real.problem, {v: parts[v.id] for v in real.problem.variables()}, {}, tol)


def _check_stationarity(search: MultiplierSearch) -> Iterator[Residual]:
    model, sizes = search.model, np.abs(search.residuals)
    for name, variable in model.variables.items():
        columns = model.get_columns(variable)
        yield _summarise_entries(STATIONARITY, name, sizes[columns], variable.shape)
        sizes[columns] = 0
    if model.kinks or model.atoms:
        yield Residual.from_sizes(STATIONARITY, "the subgradients", sizes.max())


def _check_multipliers(search: MultiplierSearch) -> Iterator[Residual]:
    """Dual feasibility and complementary slackness."""
    for rows, indices in search.slices.items():
        z, units = search.z[indices], search.units[indices]
        if rows.auxiliary_matrix is not None:
            sizes = np.full_like(z, units.max())
            violation = max(
                cones.compute_violation(z, sizes, dual=True).max() for cones in rows.cones
            )
            yield Residual.from_sizes(DUAL, "the subgradients", violation)
            continue
        (cones,) = rows.cones
        if cones.kind == "zero":
            continue
        violation = cones.compute_violation(z, units, dual=True)
        if cones.kind == "psd":  # only the symmetric part is constrained, so Z must be symmetric
            Z = cones.gather_entries(z).reshape(-1, cones.side, cones.side)
            violation = np.maximum(violation, np.abs(Z - Z.mT).max(axis=(1, 2)) / units.max())
        yield _summarise_rows(DUAL, rows, violation)
        sizes = rows.sizes[cones.layout].max(axis=1) * units[cones.layout].max(axis=1)
        yield _summarise_rows(SLACKNESS, rows, np.abs(search.compute_products(rows)) / sizes)


def _summarise_rows(condition: str, rows: ConstraintRows, sizes: Array) -> Residual:
    if not rows.shapes:
        return Residual.from_sizes(condition, rows.name, sizes.max())
    shape = rows.shapes[0] if rows.cones[0].is_polyhedral else sizes.shape
    return _summarise_entries(condition, rows.name, sizes, shape)


def _summarise_entries(condition: str, name: str, sizes: Array, shape: tuple[int, ...]) -> Residual:
    if len(shape) <= 1:
        return Residual.from_sizes(condition, name, sizes)
    indices = np.unravel_index(np.arange(len(sizes)), shape, order="F")
    return Residual.from_sizes(condition, name, sizes, np.transpose(indices))


def _merge_residuals(residuals: list[Residual]) -> list[Residual]:
    """The largest of the residuals that have the same condition and name."""
    largest: dict[tuple[str, str], Residual] = {}
    for residual in residuals:
        key = residual.condition, residual.name
        if residual.size >= largest.get(key, residual).size:
            largest[key] = residual
    return list(largest.values())


def _flatten_multipliers(problem: cp.Problem, multipliers: ValueMap) -> dict[str, Array]:
    constraints, flattened = problem_inspection.get_named_constraints(problem), {}
    names: dict[object, str] = dict(enumerate(constraints))
    names |= {c: name for name, c in constraints.items()} | {name: name for name in constraints}
    for key, value in multipliers.items():
        if (name := names.get(key)) is None:
            raise InputError(f"unknown constraint {key!r}; the names are {', '.join(constraints)}")
        if (slack := get_slack_expressions(constraints[name])) is None:
            continue
        subject, shapes = f"the multiplier of {name}", [e.shape for e in slack[1]]
        arrays = value if len(shapes) > 1 else [value]
        if not isinstance(arrays, list | tuple) or len(arrays) != len(shapes):
            raise InputError(f"{subject} must be a list of {len(shapes)} arrays")
        arrays = [_validate_array(*pair, subject) for pair in zip(arrays, shapes, strict=True)]
        flattened[name] = np.concatenate([array.ravel(order="F") for array in arrays])
    return flattened


def _read_values(problem: cp.Problem, values: ValueMap) -> Iterator[tuple[cp.Variable, Array]]:
    """Each variable with its entry of `values`, or else with the value that it holds."""
    variables, user_values = problem_inspection.get_named_variables(problem), {}
    names = {variable.id: name for name, variable in variables.items()}
    for key, value in values.items():
        name = names.get(getattr(key, "id", None), key)
        if not isinstance(name, str) or name not in variables:
            raise InputError(f"unknown variable {key!r}; the names are {', '.join(variables)}")
        user_values[name] = value
    for name, variable in variables.items():
        value = user_values[name] if name in user_values else get_dense_value(variable)
        if value is None:
            raise InputError(
                f"{name} has no value: solve the problem with problem.solve(), or pass values=, "
                "such as duality.solve(problem).values"
            )
        dtype = complex if variable.is_complex() else float
        yield variable, _validate_array(value, variable.shape, f"the value of {name}", dtype)


def _assign_values(problem: cp.Problem, values: ValueMap) -> None:
    """Assign `values` to the variables, even if that violates their attributes."""
    for variable, array in _read_values(problem, values):
        set_leaf_value(variable, array)
        if variable.attributes["sparsity"] and not np.array_equal(get_dense_value(variable), array):
            raise InputError(
                f"the value of {variable.name()} has entries outside its sparsity pattern"
            )


def _validate_array(
    value: ArrayLike, shape: tuple[int, ...], subject: str, dtype: type = float
) -> Array:
    try:
        array = problem_inspection.to_dense_array(value)
        is_rational = array.dtype == object and all(isinstance(x, Real) for x in array.flat)
        array = array.astype(dtype, casting="unsafe" if is_rational else "same_kind")
    except TypeError, ValueError, OverflowError:
        raise InputError(f"{subject} must contain only real numbers") from None
    array = problem_inspection.validate_shape(array, shape, subject)
    if not np.isfinite(array).all():
        raise InputError(f"{subject} has an entry that is NaN or infinite")
    return array

"""Select the cases of a family: by tier for a built-in one, or from the user's instances."""

from collections.abc import Callable, Collection, Iterator, Sized
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any

import cvxpy as cp

from duality.diagnosis.family_evidence import get_variable_names
from duality.diagnosis.screening import expose_attributes
from duality.expressions.problem_inspection import require_real
from duality.families.built_in import BuiltInFamily, BuiltInSample
from duality.families.coverage import get_inequalities
from duality.families.family import Family, InstanceSource, get_arguments
from duality.families.shrinking import Data
from duality.testing.base_case import BaseCase
from duality.testing.case import Case
from duality.testing.case_definitions import DEFAULT_TIER
from duality.testing.family_case import FamilyCase
from formulations import Formulation, InputError, validation

DEFAULT_TRIAL_COUNT = 28
LARGE_TIMEOUT_FACTOR = 30


def list_family_cases(
    primal: Callable[..., Any],
    tiers: Collection[str],
    instances: InstanceSource | None,
    trials: int | None,
    seed: int,
    tol: float,
    timeout: float | None,
) -> list[BaseCase]:
    """The arguments are those of `cases`. `seed` is for the user's generator."""
    if isinstance(primal, BuiltInFamily) and instances is None:
        if trials is not None:
            raise InputError(f"trials needs instances=; the cases of {primal} are chosen by tier")
        return list(_generate_built_in_cases(primal, tiers, tol, timeout))
    with _convert_errors("instances"):
        family = Family(primal, instances, seed)
    if not {DEFAULT_TIER, "all"} >= set(tiers):
        raise InputError("tier cannot be combined with instances=, whose instances have no tiers")
    if trials is not None:
        trials = validation.validate_integer(trials, "trials")
    elif not isinstance(instances, Sized):
        trials = DEFAULT_TRIAL_COUNT
    with _convert_errors("instances"):
        named = {f"instance-{index}": each for index, each in enumerate(islice(family, trials))}
    if family.is_formulation:
        models = {name: each for name, each in named.items() if isinstance(each, Formulation)}
        return [Case(model, tol=tol, timeout=timeout, name=name) for name, model in models.items()]
    samples = list(map(get_arguments, named.values()))
    problems = [_validate_primal(family, *pair) for pair in zip(named, samples, strict=True)]
    first = samples[0]
    create_case = partial(FamilyCase, primal, tol=tol, timeout=timeout, source=family)
    selected: list[BaseCase] = [
        create_case(data, name=name) for name, data in zip(named, samples, strict=True)
    ]
    if not isinstance(instances, Sized):
        selected.append(create_case(first, _vary_data(first, samples[-1]), name="second-call"))
        if any(get_inequalities(expose_attributes(problem)) for problem in problems):
            count = len(samples)
            selected.append(create_case(first, name="active-constraints", coverage_count=count))
    return selected


def _generate_built_in_cases(
    primal: BuiltInFamily, tiers: Collection[str], tol: float, timeout: float | None
) -> Iterator[FamilyCase]:
    """`standard` includes `basic`."""
    create_case = partial(
        FamilyCase, primal, tol=tol, timeout=timeout, source=BuiltInSample(primal)
    )
    for tier in primal.generators:
        if not {tier, "all", DEFAULT_TIER if tier == "basic" else tier} & set(tiers):
            continue
        for name, data in primal.generate_instances([tier]).items():
            case = create_case(data, name=name)
            is_large = tier == "large"
            yield (
                replace(case, timeout=timeout and timeout * LARGE_TIMEOUT_FACTOR)
                if is_large
                else case
            )
        if tier == DEFAULT_TIER:
            data, other = (primal.generate_instances(["basic"], s).popitem()[1] for s in (0, 1))
            yield create_case(data, _vary_data(data, other), name=f"{tier}-second-call")


@contextmanager
def _convert_errors(subject: str) -> Iterator[None]:
    """An exception in the user's generator or primal is bad input."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"{subject} raises {type(error).__name__}: {error}") from error


def _validate_primal(family: Family, name: str, data: Data) -> cp.Problem:
    """The problem of the instance `name`, so that bad input is reported before any case runs."""
    with _convert_errors(f"on {name}, whose keys are {', '.join(map(str, data))}, the primal"):
        problem = family.build_primal(data)
    require_real(problem)
    get_variable_names(problem)  # raises unless they are distinct
    return problem


def _vary_data(data: Data, other: Data) -> Data:
    """`data` with the float scalars of `other`, as in a grid search; or `other` if none differs."""
    scalars = {k: v for k, v in other.items() if isinstance(v, float) and v != data.get(k, v)}
    return data | scalars if scalars else other

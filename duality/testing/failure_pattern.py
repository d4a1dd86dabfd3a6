"""What the failing cases have in common. It describes them, and names no cause."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from duality.driver.solution import Solution
from duality.testing.output_normalisation import has_duplicate_rows
from formulations.arrays import Array, to_dense
from formulations.kernels.registry import KERNEL_NAMES, KERNEL_PARAMETERS

# A case's numbers by name, and True for each phrase that describes it.
type Traits = Mapping[str, float | bool]

KERNEL_PHRASE = "the {} kernel"
COUNT_NAMES = ("rows", "features", "free support vectors")
MODEL_PARAMETERS = {"C": "C", "nu": "ν", "epsilon": "ε"}
BLOCK_SIZES = (2, 4, 8, 16, 32, 64)  # of an unrolled loop, whose remainder may be mishandled
MAX_CONDITIONS = 3
MAX_MATCHING_FRACTION = 0.6  # of the remaining cases: a condition that more meet says little
# A condition is listed if failures drawn at random would all meet it with at most this probability.
# A number has many possible thresholds, so it needs more evidence than a phrase.
MAX_PHRASE_CHANCE, MAX_NUMBER_CHANCE = 0.1, 0.005


def extract_traits(optimum: Solution, is_refit: bool) -> Traits:
    """The properties of a case that a bug may depend on."""
    model, box = optimum.model, optimum.model.form.box
    arguments, kernel_name = model.arguments(), KERNEL_NAMES.get(type(model.kernel), "custom")
    alpha, X = np.abs(optimum.evaluation.beta).astype(float), np.abs(to_dense(model.X))
    free_count = int(box.find_free(optimum.evaluation.beta).sum())
    phrases = {
        KERNEL_PHRASE.format(kernel_name): True,
        "a nonlinear kernel": not model.kernel.linear,
        "weights": (model.weights != 1).any(),
        "a row of weight 0": not model.weights.all(),
        "repeated rows": has_duplicate_rows(model),
        "an earlier fit by the same solver": is_refit,
        "no free support vector": not free_count,
        "a free support vector": free_count > 0,
        "an α at its upper bound": ((alpha >= box.width) & (alpha > 0)).any(),
    }
    numbers = dict(zip(COUNT_NAMES, (*X.shape, free_count), strict=True))
    numbers |= {symbol: arguments.get(name) for name, symbol in MODEL_PARAMETERS.items()}
    numbers |= {
        name: getattr(model.kernel, name) for name in KERNEL_PARAMETERS.get(kernel_name, ())
    }
    numbers["the largest entry of |X|"] = X.max()
    if arguments.get("C"):  # SMO needs more steps as this grows.
        numbers["C·max k(x, x)"] = arguments["C"] * model.space.diagonal.max()
    numbers["the smallest nonzero α"] = alpha[alpha > 0].min() if alpha.any() else None
    traits: dict[str, float | bool] = {phrase: True for phrase, holds in phrases.items() if holds}
    return traits | {name: float(value) for name, value in numbers.items() if value is not None}


def get_kernel_name(traits: Traits) -> str:
    names = (name for name in KERNEL_NAMES.values() if KERNEL_PHRASE.format(name) in traits)
    return next(names, "custom")


@dataclass(frozen=True)
class _Condition:
    """A `phrase` that every failing case meets, as do the passing cases `passing_indices`."""

    phrase: str
    passing_indices: frozenset[int]
    max_chance: float


def describe_failures(failing: Sequence[Traits], passing: Sequence[Traits]) -> str:
    """A sentence with the conditions that best separate `failing` from `passing`, or ""."""
    if not failing:
        return ""
    remaining, phrases = frozenset(range(len(passing))), list[str]()
    conditions = list(_generate_conditions(failing, passing))
    while conditions and len(phrases) < MAX_CONDITIONS:
        best = min(conditions, key=lambda condition: len(condition.passing_indices & remaining))
        matching = best.passing_indices & remaining
        fraction = (len(matching) + len(failing)) / (len(remaining) + len(failing))
        if fraction ** len(failing) > best.max_chance or fraction > MAX_MATCHING_FRACTION:
            break
        remaining = matching
        phrases.append(best.phrase)
    if not phrases:
        return ""
    subject = f"All {len(failing)} failing cases have" if failing[1:] else "The failing case has"
    contrast = f"That is true of {len(remaining) or 'none'} of the {len(passing)} that pass."
    return f"{subject} {', and '.join(phrases)}. {contrast}"


def _generate_conditions(
    failing: Sequence[Traits], passing: Sequence[Traits]
) -> Iterator[_Condition]:
    """Yield each condition that all of `failing` meet. Of two equal ones, the first is simpler."""

    def build_condition(
        phrase: str, is_met: Array, max_chance: float = MAX_NUMBER_CHANCE
    ) -> _Condition:
        return _Condition(phrase, frozenset(np.flatnonzero(is_met).tolist()), max_chance)

    for name, value in failing[0].items():
        if not all(name in traits for traits in failing):
            continue
        values = np.array([traits[name] for traits in failing])
        others = np.array([traits.get(name, np.nan) for traits in passing], dtype=float)
        if value is True:
            yield build_condition(name, others == 1, MAX_PHRASE_CHANCE)
            continue
        is_count, low, high = name in COUNT_NAMES, values.min(), values.max()
        if not (is_count or values.any()):
            yield build_condition(f"{name} = 0", others == 0, MAX_PHRASE_CHANCE)
        if (others < low).any():
            limit = others[others < low].max()
            phrase = f"more than {limit:g} {name}" if is_count else f"{name} above {limit:.4g}"
            yield build_condition(phrase, others > limit)
        if (others > high).any():
            limit = others[others > high].min()
            phrase = f"fewer than {limit:g} {name}" if is_count else f"{name} below {limit:.4g}"
            yield build_condition(phrase, others < limit)
        for size in BLOCK_SIZES if is_count and name != COUNT_NAMES[-1] else ():
            if (values % size).all():
                phrase = f"a number of {name} that is no multiple of {size}"
                yield build_condition(phrase, others % size > 0)

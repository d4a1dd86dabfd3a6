"""The small changes that could correct a step which the user wrote as a NumPy function."""

from collections.abc import Iterable, Iterator, Mapping
from enum import Enum
from typing import NamedTuple

from formulations.arrays import Number

FACTORS = {"2": 2.0, "1/2": 0.5, "4": 4.0, "1/4": 0.25}


class CorrectionKind(Enum):
    """Each value is the template of an entry of `slips`."""

    RESULT_SIGN = "{target} has the wrong sign"
    RESULT_FACTOR = "{target} must be multiplied by {operand}"
    MULTIPLIER_SIGN = "{target} has the wrong sign wherever it occurs"
    MULTIPLIER_FACTOR = "{target} must be multiplied by {operand} wherever it occurs"
    OBJECTIVE_FACTOR = "the objective's term must be multiplied by {operand}"
    MISSING_TERM = "the term of the constraint {target} is missing"


class Correction(NamedTuple):
    """`target` is a label, or for a result the name of a variable or `VALUE`."""

    kind: CorrectionKind
    target: str = ""
    operand: str = ""
    factor: float = -1.0

    def describe(self) -> str:
        return self.kind.value.format(target=self.target, operand=self.operand)

    def scale_multipliers(self, multipliers: Mapping[str, Number]) -> dict[str, Number]:
        kinds = CorrectionKind.MULTIPLIER_SIGN, CorrectionKind.MULTIPLIER_FACTOR
        return self._scale_target(multipliers, self.kind in kinds)

    def scale_results(self, results: Mapping[str, Number]) -> dict[str, Number]:
        kinds = CorrectionKind.RESULT_SIGN, CorrectionKind.RESULT_FACTOR
        return self._scale_target(results, self.kind in kinds)

    def _scale_target(self, values: Mapping[str, Number], applies: bool) -> dict[str, Number]:
        return {
            name: self.factor * value if applies and name == self.target else value
            for name, value in values.items()
        }


VALUE = "the value"
NO_CORRECTION = Correction(CorrectionKind.RESULT_FACTOR, factor=1.0)


def generate_corrections(results: Iterable[str], labels: Iterable[str]) -> Iterator[Correction]:
    for targets, sign_kind, factor_kind in (
        (results, CorrectionKind.RESULT_SIGN, CorrectionKind.RESULT_FACTOR),
        (labels, CorrectionKind.MULTIPLIER_SIGN, CorrectionKind.MULTIPLIER_FACTOR),
    ):
        for target in targets:
            yield Correction(sign_kind, target)
            yield from (Correction(factor_kind, target, *item) for item in FACTORS.items())


def generate_lagrangian_corrections(labels: Iterable[str]) -> Iterator[Correction]:
    yield from (Correction(CorrectionKind.MISSING_TERM, label) for label in labels)
    for text, factor in (FACTORS | {"-1": -1.0}).items():
        yield Correction(CorrectionKind.OBJECTIVE_FACTOR, "", text, factor)

"""The causes that a diagnosis can name. Code compares them as values, and `str` renders them."""

from dataclasses import dataclass
from enum import Enum
from typing import Literal

from duality.diagnosis.family_causes import FamilyCause

type ParameterSymbol = Literal["C", "γ", "ε", "ν"]


class Fault(Enum):
    """A cause without parameters."""

    # The call of the solver.
    NOT_IMPORTABLE = "cannot be imported"
    TIMEOUT = "hangs"
    CRASH = "crashes"
    INPUT_MUTATED = "changes its input"
    UNREADABLE_ANSWER = "the answer cannot be read"
    NOT_FINITE = "returns NaN or an infinity"
    STATEFUL = "a first fit is right, a later one is not"
    FLAKY = "the answer depends on earlier calls or on chance"
    # Feasibility of the multipliers.
    NEGATIVE_ALPHA = "α is negative"
    WRONG_SIGN = "a coefficient does not have the sign of its row's label"
    ALPHA_ABOVE_BOUND = "α is above its upper bound"
    BINARY_IMBALANCE = "Σαy ≠ 0"
    NOVELTY_IMBALANCE = "Σα ≠ 1"
    REGRESSION_IMBALANCE = "Σ(α − α*) ≠ 0"
    GROUP_IMBALANCE = "the sums of α are wrong"
    ROW_IMBALANCE = "a row's coefficients do not sum to 0"
    COEF_MISMATCH = "alpha and coef disagree"
    # Optimality.
    NOT_OPTIMAL = "the answer is not optimal"
    UNIDENTIFIED = "cause not identified"
    OTHER_BOUNDS = "optimal for other upper bounds on α"
    OTHER_KERNEL = "optimal for another kernel"
    STOPPED_EARLY = "stopped early"
    FLOAT32_GRAM = "optimal for K rounded to float32"
    # The outputs that `certify` does not take.
    WRONG_SUPPORT = "the support rows are wrong"
    MALFORMED_SUPPORT = "support_ does not hold one row number for each support vector"
    SHIFTED_SUPPORT = "the support indices do not count the rows of weight 0"
    ONE_BASED_SUPPORT = "the support indices start at 1"
    WRONG_SUPPORT_VECTORS = "support_vectors is not X[support]"
    OUTSIDE_FUNCTION_SPACE = "the decision function does not belong to this kernel and intercept"
    WRONG_ON_NEW_ROWS = "the decision function is right on the training rows, and wrong on new ones"

    def __str__(self) -> str:
        return self.value


@dataclass(frozen=True)
class UncaughtException:
    type_name: str

    def __str__(self) -> str:
        return f"raises {self.type_name}"


@dataclass(frozen=True)
class MissingOutput:
    name: str

    def __str__(self) -> str:
        return f"does not return {self.name}"


@dataclass(frozen=True)
class WrongOutput:
    """The output `name` is wrong, although the one that it derives from, `source`, is right."""

    name: str
    source: str | None = None

    def __str__(self) -> str:
        if self.source is None:
            return f"{self.name} is wrong"
        return f"{self.source} is right, {self.name} is not"


@dataclass(frozen=True)
class InconsistentIntercept:
    name: str

    def __str__(self) -> str:
        return f"{self.name} disagrees with the other outputs"


class AlternativeProblem(Enum):
    """The answer is optimal for this variant of the problem."""

    C_OVER_N = "for C/n"
    C_TIMES_N = "for n·C"
    HALF_C = "for C/2"
    DOUBLE_C = "for 2C"
    INVERSE_C = "for 1/C"
    INVERSE_NC = "for 1/(nC)"
    UNIT_C = "for C = 1"
    SQUARED_HINGE = "for the squared hinge"
    SQUARED_HINGE_HALF_C = "for the squared hinge at C/2"
    HARD_MARGIN = "for the hard margin: α has no upper bound"
    PLAIN_HINGE = "for the plain hinge"
    ZERO_EPSILON = "for ε = 0"
    HALF_EPSILON = "for ε/2"
    DOUBLE_EPSILON = "for 2ε"
    COMPLEMENT_NU = "for 1 − ν"
    HALF_NU = "for ν/2"
    DOUBLE_NU = "for 2ν"
    FREE_INTERCEPT = "with a free intercept"
    PENALISED_INTERCEPT = "with a penalised intercept"
    NO_INTERCEPT = "without an intercept"
    NO_WEIGHTS = "without the weights"
    UNIT_MEAN_WEIGHTS = "for the weights normalised to mean 1"
    UNIT_SUM_WEIGHTS = "for the weights normalised to sum 1"
    BALANCED_CLASSES = "for balanced class weights"
    NO_REPEATED_ROWS = "without the repeated rows"
    STANDARDISED_FEATURES = "for standardised features"
    NO_FIRST_ROW = "without the first row"
    NO_LAST_ROW = "without the last row"
    SWAPPED_LABELS = "with the two labels swapped"

    def __str__(self) -> str:
        return f"optimal {self.value}"


class AlternativeKernel(Enum):
    """The answer is optimal for this variant of the kernel."""

    DOUBLE_GAMMA = "γ = 1/σ², twice the right γ"
    HALF_GAMMA = "γ/2"
    GAMMA_AS_SIGMA = "σ = γ: γ is used as the width"
    SIGMA_AS_GAMMA = "γ = σ: the width is used as γ"
    INVERSE_GAMMA = "1/γ"
    UNSQUARED_DISTANCE = "the RBF of the unsquared distance"
    L1_DISTANCE = "the RBF of the L1 distance"
    SQUARED_L1_DISTANCE = "the RBF of the squared L1 distance"
    ZERO_COEF0 = "a polynomial with coef0 = 0"
    UNIT_COEF0 = "a polynomial with coef0 = 1"
    UNIT_GAMMA = "a polynomial with γ = 1"
    LINEAR = "the linear kernel"

    def __str__(self) -> str:
        return f"optimal for {self.value}"


@dataclass(frozen=True)
class ScaledParameter:
    """The answer is optimal for `factor` times the parameter `name`."""

    name: ParameterSymbol
    factor: float

    def __post_init__(self) -> None:
        # Keep the printed digits only, so that the reported problem is the one that was certified.
        object.__setattr__(self, "factor", float(f"{self.factor:.4g}"))

    def __str__(self) -> str:
        return f"optimal for {self.factor:.4g}·{self.name}"


Alternative = AlternativeProblem | AlternativeKernel | ScaledParameter
type Cause = (
    Fault
    | UncaughtException
    | MissingOutput
    | WrongOutput
    | InconsistentIntercept
    | Alternative
    | FamilyCause
)

WRONG_DECISION_FUNCTION = WrongOutput("the decision function", "the training")
WRONG_PREDICT = WrongOutput("predict", "the decision function")


@dataclass(frozen=True)
class Explanation:
    """`cause` is the same on every case that shows a fault. `detail` has one case's figures."""

    cause: Cause
    detail: str = ""

    @property
    def claim(self) -> str:
        """`cause` as a sentence."""
        return str(self.cause)

    def __str__(self) -> str:
        return f"{self.claim}: {self.detail}" if self.detail else self.claim


WRONG_W = Explanation(WrongOutput("w", "α"), "it is not the sum that α gives")

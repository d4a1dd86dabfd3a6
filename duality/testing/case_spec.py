"""The description of a case, from which its models are built for any formulation."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, fields
from enum import Enum, auto

from duality.testing.model_factory import ModelFactory
from formulations import Formulation

# From a factory and a kernel name to a model.
type Builder = Callable[[ModelFactory, str], Formulation]


class Requirement(Enum):
    """What a case needs, of the formulation or (for WEIGHTS) of the solver."""

    WEIGHTS = auto()
    LABELS = auto()  # any y
    CLASSES = auto()  # a categorical y
    MANY_CLASSES = auto()  # any number of classes
    TARGETS = auto()  # a real y
    SLACK = auto()  # the classes may overlap
    TRANSLATION = auto()  # translated rows still have an optimum
    COST = auto()  # a C that trades the loss against ‖w‖², and that the case may set
    NO_COST = auto()  # no such C
    FRACTION = auto()  # ν, or a C that acts as 1/(νn)
    SCALING = auto()  # C, if there is one, can compensate for the scale of the data


@dataclass(frozen=True)
class CaseSpec:
    """`requirement` may also be the name of a parameter that the case sets.

    `build` gives the model that is judged. `build_previous` gives one that the same solver object
    solves first, with the kernel `previous_kernel_name` if that differs from `kernel_name`.
    """

    tier: str
    name: str
    build: Builder
    kernel_name: str = "linear"
    requirement: Requirement | str | None = None
    build_previous: Builder | None = None
    previous_kernel_name: str | None = None
    timeout_factor: float = 1

    @property
    def kernel_names(self) -> tuple[str, str]:
        """The kernels that the solver must support."""
        return self.kernel_name, self.previous_kernel_name or self.kernel_name

    def build_models(self, factory: ModelFactory) -> list[Formulation]:
        builders = filter(None, (self.build_previous, self.build))
        return [build(factory, self.kernel_name) for build in builders]

    def is_in_tiers(self, tiers: Collection[str]) -> bool:
        """Whether one of `tiers` holds this case. The standard tier includes the basic one."""
        return (
            self.tier in tiers or "all" in tiers or (self.tier == "basic" and "standard" in tiers)
        )

    def is_applicable(self, factory: ModelFactory) -> bool:
        """Whether the factory's formulation has such a problem."""
        task = factory.formulation.task
        has_cost = task != "novelty" and any(f.name == "C" for f in fields(factory.formulation))
        match self.requirement:
            case Requirement.LABELS:
                return task != "novelty"
            case Requirement.CLASSES:
                return task in ("binary", "multiclass")
            case Requirement.MANY_CLASSES:
                return task == "multiclass"
            case Requirement.TARGETS:
                return task == "regression"
            case Requirement.SLACK:
                return not factory.requires_separable_data
            case Requirement.TRANSLATION:
                return factory.has_free_intercept or factory.can_set("C")
            case Requirement.COST:
                return has_cost and factory.can_set("C")
            case Requirement.NO_COST:
                return not has_cost
            case Requirement.FRACTION:
                return factory.can_set("nu") or (task == "novelty" and factory.can_set("C"))
            case Requirement.SCALING:
                return factory.can_set("C") or not has_cost
            case str(parameter):
                return factory.can_set(parameter)
        return True


def derive_builder(build: Builder, change: Callable[[Formulation], Formulation]) -> Builder:
    return lambda factory, name: change(build(factory, name))

"""`duality derive`."""

from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Argument, Option

from duality.cli.command_wrapper import JsonFlag

if TYPE_CHECKING:
    from duality.results.base import Result


def run(
    name: Annotated[
        str, Argument(metavar="NAME", help="FILE.py:NAME for your own problem, or one of {models}.")
    ],
    penalty: Annotated[
        Literal["sum", "mean", "lambda"] | None,
        Option(help="The cost of slack: C, C/n, or 1/n with lambda on the norm."),
    ] = None,
    intercept: Annotated[
        Literal["free", "penalised", "none"] | None, Option(help="How b enters the problem.")
    ] = None,
    kernel: Annotated[bool, Option("--kernel", help="Write Phi(x) instead of x.")] = False,
    latex: Annotated[bool, Option("--latex", help="Print LaTeX, for the package amsmath.")] = False,
    json: JsonFlag = False,
) -> Result | str:
    """Derive the dual of a formulation or of your own problem, step by step.

    Shows the primal, the Lagrangian, stationarity in each variable, what that eliminates, the dual
    and the KKT conditions.
    """
    from dataclasses import fields

    from duality.api import derive
    from duality.cli.problem import get_formulation
    from duality.cli.targets import import_problem
    from formulations import RBF, InputError
    from formulations.instance_generation import generate_models

    options: dict[str, Any] = {"penalty": penalty, "intercept": intercept}
    options = {option: value for option, value in options.items() if value is not None}
    if kernel:
        options["kernel"] = RBF(gamma=1.0)
    formulation = None if ":" in name or name.endswith(".py") else get_formulation(name)
    accepted = {field.name for field in fields(formulation)} if formulation else set()
    if unsupported := options.keys() - accepted:
        raise InputError(f"{name} has no --{min(unsupported)}")
    if penalty == "lambda":
        options |= {"penalty": "sum", "lam": 1.0}
    if formulation is None:
        derivation = derive(import_problem(name).problem)
    else:
        derivation = derive(next(generate_models(formulation, **options)))
    return derivation.latex.rstrip() if latex and not json else derivation

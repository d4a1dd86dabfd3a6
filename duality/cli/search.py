"""The choice of C and γ by cross-validation, for `duality train`."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from duality.cli.options import SearchOptions, format_flag
from duality.cli.problem import LoadedProblem
from duality.estimators.model_selection import SVCCV, SVRCV, CrossValidatedMachine
from duality.files.text_parsing import parse_number, quote_text
from duality.models.libsvm_export import require_exportable
from duality.results.base import Block, Result, Table, format_value
from formulations import InputError
from formulations.kernels.registry import KERNEL_PARAMETERS, SKLEARN_NAMES, build_kernel

SEARCHES: dict[str, type[CrossValidatedMachine]] = {"soft-margin": SVCCV, "svr": SVRCV}
FIXED_SETTINGS = ("epsilon", "class_weight", "degree", "coef0")


@dataclass(frozen=True, repr=False, eq=False)
class SearchReport(Result):
    search: CrossValidatedMachine

    def render_blocks(self) -> list[Block]:
        results, rows = self.search.cv_results_, dict[float, list[str]]()
        for k, settings in enumerate(results["params"]):
            mark = " *" if k == self.search.best_index_ else ""
            rows.setdefault(settings["C"], []).append(f"{results['mean_test_score'][k]:.4f}{mark}")
        header = [f"γ = {g:.4g}" for g in dict.fromkeys(results.get("param_gamma", []))] or ["mean"]
        title = f"Mean {self.search.default_scoring} over {self.search.n_splits_} folds (* is best)"
        return [
            Table(title, ["C", *header], [[format_value(C), *row] for C, row in rows.items()]),
        ]

    def get_fields(self) -> dict[str, object]:
        names = "params", "mean_test_score", "std_test_score"
        best = {"best_params": self.search.best_params_, "best_score": self.search.best_score_}
        return best | {name: self.search.cv_results_[name] for name in names}


def search_parameters(
    problem: LoadedProblem,
    options: SearchOptions,
    multi_class: str | None,
    tol: float,
    for_libsvm: bool,
) -> tuple[LoadedProblem, SearchReport]:
    """`problem` with the best C and γ. What `train_predictor` would reject is rejected first."""
    settings: dict[str, Any] = dict(problem.settings)
    model_name, kernel_name = settings.pop("model"), settings.pop("kernel")
    if model_name not in SEARCHES or kernel_name == "precomputed" or multi_class == "ovr":
        raise InputError(
            "a search takes --model soft-margin or svr, one-vs-one, and no precomputed kernel."
        )
    if unsupported := sorted(settings.keys() - {*FIXED_SETTINGS, "C", "gamma"}):
        raise InputError(f"{format_flag(unsupported[0])} cannot be combined with a search.")
    parameter_names = KERNEL_PARAMETERS.get(kernel_name, ())
    keywords = {name: settings[name] for name in FIXED_SETTINGS if name in settings}
    for name, text in (("Cs", options.Cs), ("gammas", options.gammas)):
        if text is not None:
            keywords[name] = _parse_grid(text, name)
    if "gammas" in keywords and "gamma" not in parameter_names:
        raise InputError(f"--gammas does not apply to --kernel {kernel_name}.")
    (X, y), fold_count = problem.arrays, options.cv or 5
    classes = None if model_name == "svr" else np.unique(y)
    if classes is not None and classes.dtype.kind == "f":
        # scikit-learn rejects labels such as 0.5. The model rejects more than two of them.
        y, weights = vars(problem.build_model())["y"], keywords.get("class_weight")
        if isinstance(weights, dict):
            keywords["class_weight"] = {
                -1: weights.get(classes[0], 1),
                1: weights.get(classes[1], 1),
            }
    if for_libsvm:
        require_exportable(problem.keywords["kernel"], classes, problem.scaling is not None, False)
    _require_folds(problem.arrays[1], fold_count, is_regression=classes is None)
    keywords |= {"kernel": SKLEARN_NAMES[kernel_name], "cv": fold_count, "tol": tol, "refit": False}
    search = SEARCHES[model_name](**keywords).fit(X, y, problem.dataset.weights)
    settings = {**problem.settings, **search.best_params_}
    kernel = build_kernel(kernel_name, **{k: settings[k] for k in parameter_names})
    keywords = {**problem.keywords, "C": settings["C"], "kernel": kernel}
    return replace(problem, keywords=keywords, settings=settings), SearchReport(search)


def _parse_grid(text: str, name: str) -> list[float]:
    values = [parse_number(item) for item in text.split(",")]
    if not all(value is not None and 0 < value < np.inf for value in values):
        raise InputError(
            f"--{name} takes positive numbers such as 0.1,1,10, not {quote_text(text)}."
        )
    return list(dict.fromkeys(filter(None, values)))


def _require_folds(y: Any, fold_count: int, is_regression: bool) -> None:
    if is_regression:  # R² needs two test rows
        max_folds, cause = len(y) // 2, f"there are {len(y)} rows"
    else:
        classes, counts = np.unique(y, return_counts=True)
        max_folds = int(counts.min())
        cause = f"the class {quote_text(str(classes[counts.argmin()]))} has {max_folds} of the rows"
    if fold_count > max_folds:
        advice = "Lower --cv" if max_folds > 1 else "Give -C and --gamma instead of a search"
        raise InputError(f"{fold_count} folds are too many, because {cause}. {advice}.")

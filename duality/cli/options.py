"""Options that several commands take. Annotate a parameter of `run` with one of these classes."""

from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Argument, Option

if TYPE_CHECKING:
    from duality.files import Dataset, Layout
    from duality.files.dataset import LabelRequirement

DataSource = Annotated[
    str,
    Argument(
        metavar="DATA",
        help="A CSV or LIBSVM file, which may be .gz, .bz2 or .xz, or one of breast-cancer, "
        "diabetes, digits, iris, wine.",
    ),
]


@dataclass(frozen=True)
class DataOptions:
    """How to read a data file."""

    label: Annotated[
        str | None,
        Option(
            metavar="COLUMN",
            help="The label column, by name or number. Default: the one called label, class or "
            "target, or else the last.",
        ),
    ] = None
    ignore: Annotated[
        list[str] | None, Option(metavar="COLUMN", help="Exclude a column. May be repeated.")
    ] = None
    keep: Annotated[
        list[str] | None,
        Option(metavar="COLUMN", help="A feature that resembles a row index. May be repeated."),
    ] = None
    weight: Annotated[
        str | None, Option(metavar="COLUMN", help="The column that holds each row's weight.")
    ] = None
    header: Annotated[
        bool | None, Option("--header/--no-header", help="Whether row 1 is a header, if ambiguous.")
    ] = None
    decimal: Annotated[
        str | None, Option(metavar="MARK", help="The decimal mark, . or , if ambiguous.")
    ] = None
    zero_based: Annotated[
        bool | None, Option("--zero-based/--one-based", help="Where a LIBSVM file's indices start.")
    ] = None

    def read_dataset(
        self, source: str, labels: LabelRequirement, like: Layout | None = None
    ) -> Dataset:
        """Call `read_data` with these options."""
        from duality.files import read_data

        keywords: dict[str, Any] = asdict(self)
        keywords |= {"ignore": self.ignore or (), "keep": self.keep or ()}
        return read_data(source, labels=labels, like=like, **keywords)


@dataclass(frozen=True)
class KernelOptions:
    """The kernel. A parameter that was not given is None."""

    kernel: Annotated[
        Literal["linear", "polynomial", "rbf", "precomputed"] | None,
        Option(
            metavar="NAME",
            help="linear (default), polynomial, rbf, or precomputed: DATA is the Gram matrix.",
        ),
    ] = None
    gamma: Annotated[
        float | None,
        Option(help="rbf: exp(-gamma |x-z|^2), default 1/features. polynomial: default 1."),
    ] = None
    sigma: Annotated[
        float | None, Option(help="rbf: the width, instead of gamma = 1/(2 sigma^2).")
    ] = None
    degree: Annotated[
        int | None, Option(help="polynomial: (gamma <x,z> + coef0)^degree, default 3.")
    ] = None
    coef0: Annotated[float | None, Option(help="polynomial: default 0.")] = None

    @property
    def name(self) -> str:
        return self.kernel or "linear"


@dataclass(frozen=True)
class ModelOptions:
    """The formulation. Each field after `model` is a keyword of its constructor, or None."""

    model: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help="One of {models}. "
            "Default: soft-margin for two classes, multiclass for a few more.",
        ),
    ] = None
    C: Annotated[float | None, Option("-C", help="The cost of slack.")] = None
    nu: Annotated[float | None, Option(help="A bound on the outlier fraction.")] = None
    epsilon: Annotated[float | None, Option(help="The half-width of svr's tube.")] = None
    lam: Annotated[float | None, Option(help="The norm's weight, instead of -C.")] = None
    penalty: Annotated[
        Literal["sum", "mean"] | None,
        Option(help="Whether -C multiplies the sum or mean of slacks."),
    ] = None
    intercept: Annotated[
        Literal["free", "penalised", "none"] | None, Option(help="How b enters the problem.")
    ] = None
    class_weight: Annotated[
        list[str] | None,
        Option(metavar="LABEL=WEIGHT", help="A class's weight; repeatable. Or: balanced."),
    ] = None


@dataclass(frozen=True)
class SearchOptions:
    """The choice of C and γ by cross-validation, which any of these options starts."""

    cv: Annotated[
        int | None,
        Option(metavar="FOLDS", min=2, help="Choose C and gamma by cross-validation. Default: 5."),
    ] = None
    Cs: Annotated[
        str | None,
        Option("--Cs", metavar="LIST", help="The values of C to try. Default: 0.01,0.1,...,1000."),
    ] = None
    gammas: Annotated[
        str | None,
        Option(metavar="LIST", help="The values of gamma. Default: five, scaled to the data."),
    ] = None


StandardizeFlag = Annotated[
    bool, Option("--standardize", help="First give each feature mean 0 and variance 1.")
]


def format_flag(keyword: str) -> str:
    """The option of the command line that sets `keyword`."""
    return f"-{keyword}" if len(keyword) == 1 else f"--{keyword.replace('_', '-')}"

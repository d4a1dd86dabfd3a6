"""The layout of a report: one self-contained HTML page, without scripts."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib import resources

import jinja2
from markupsafe import Markup, escape

from duality.derivation.derivation_text import Derivation
from duality.plots.mathml import typeset_derivation
from duality.results.base import Block, format_value
from duality.results.verdict import CheckOutcome
from formulations import InputError

_NEGATIVE_EXPONENT = re.compile(r"-?\d[\d.]{0,20}e-\d+")


@dataclass(frozen=True)
class Section:
    title: str
    introduction: str
    blocks: Sequence[Block]


@dataclass(frozen=True)
class Page:
    """The content of a report. Every string is text, and is never read as markup.

    Attributes
    ----------
    summary, about
        Paragraphs beside the verdict, and below it.
    derive
        None omits the derivation. If it raises `InputError`, the page shows the message instead.
    figures
        The data URL and the caption of each plot.
    """

    name: str
    outcome: CheckOutcome
    summary: Sequence[str]
    about: Sequence[str]
    sections: Sequence[Section]
    derive: Callable[[], Derivation] | None
    figures: Sequence[tuple[str, str]] = ()

    def render_html(self) -> str:
        template = resources.files(__package__).joinpath("report.html").read_text(encoding="utf-8")
        environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined)
        environment.filters |= {"format_value": format_value, "protect_numbers": _protect_numbers}
        derivation, derivation_error = [], ""
        try:
            derivation = typeset_derivation(self.derive()) if self.derive else []
        except InputError as error:
            derivation_error = str(error)
        return environment.from_string(template).render(
            vars(self), derivation=derivation, derivation_error=derivation_error
        )


def _protect_numbers(text: str) -> Markup:
    """Escape `text`, and prevent a line break at the hyphen of a number such as 1e-06."""
    return Markup(_NEGATIVE_EXPONENT.sub(r'<span class="number">\g<0></span>', str(escape(text))))

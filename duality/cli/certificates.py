"""The results of writing and of checking a certificate file."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from duality.results.base import Block
from duality.results.verdict import CheckOutcome, CheckResult

if TYPE_CHECKING:
    from duality.certificate_checker.certificate_file import CertificateCheck

INFINITE_BOUNDS = {
    ("inf", "inf"): "A minimisation with this value is infeasible, and a maximisation unbounded.",
    ("-inf", "-inf"): "A minimisation with this value is unbounded, and a maximisation infeasible.",
    ("-inf", "inf"): "These bounds hold for every problem.",
}


@dataclass(frozen=True, repr=False)
class CertificateOutput(CheckResult):
    """`failure` says why nothing was written to `path`, or is None."""

    path: Path
    failure: str | None = None

    @property
    def outcome(self) -> CheckOutcome:
        if self.failure is None:
            return CheckOutcome("pass", f"Wrote the certificate to {self.path}.")
        reason = f"{self.path} was not written: {self.failure.removesuffix('.')}."
        return CheckOutcome("undecided", reason)

    def render_blocks(self) -> list[Block]:
        return ["", self.reason]

    def get_fields(self) -> dict[str, object]:
        return {"path": self.path, "written": self.ok, "reason": self.failure}


@dataclass(frozen=True, repr=False)
class CertificateReport(CheckResult):
    check: CertificateCheck

    @property
    def outcome(self) -> CheckOutcome:
        if self.check.fault is None:
            return CheckOutcome("pass", "the witnesses prove the bounds")
        return CheckOutcome("fail", f"the certificate is refuted: {self.check.fault}")

    def render_blocks(self) -> list[Block]:
        check, state = self.check, "confirmed" if self.ok else "claimed, and not confirmed"
        blocks: list[Block] = [
            self.format_headline() + ".",
            f"  {check.description}",
            f"  {state}: {check.lower} ≤ p* ≤ {check.upper}",
        ]
        if self.ok and (meaning := INFINITE_BOUNDS.get((check.lower, check.upper))):
            blocks.append(meaning)
        return blocks

    def get_fields(self) -> dict[str, object]:
        """A refuted file's bounds are left out, so that no script can take them for confirmed."""
        return {
            "verdict": self.verdict,
            "reason": self.reason,
            "problem": self.check.description,
            "lower": self.check.lower if self.ok else None,
            "upper": self.check.upper if self.ok else None,
        }

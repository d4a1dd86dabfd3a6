"""`duality check-certificate`. It loads none of the code that solves or proves."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument

from duality.cli.command_wrapper import CommandError, JsonFlag

if TYPE_CHECKING:
    from duality.results.base import Result


def run(
    path: Annotated[
        Path, Argument(metavar="FILE", help="From verify --certificate, or certificate.save.")
    ],
    json: JsonFlag = False,
) -> Result:
    """Confirm the bounds in a certificate file.

    They are recomputed from the problem and the witnesses in the file, without a solver. Exit
    status: 0 confirmed, 1 refuted, 2 malformed.
    """
    from duality.certificate_checker.certificate_file import (
        MalformedCertificate,
        check_certificate_file,
    )
    from duality.cli.certificates import CertificateReport

    try:
        return CertificateReport(check_certificate_file(path))
    except MalformedCertificate as error:
        raise CommandError(f"{path}: {error}.") from None
    except OSError as error:
        raise CommandError(f"{path}: {error.strerror}.") from None

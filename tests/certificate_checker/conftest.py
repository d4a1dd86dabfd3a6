import json
from pathlib import Path

import pytest

from duality.certificate_checker.certificate_file import check_certificate_file, compute_digest


@pytest.fixture
def path(tmp_path):
    return tmp_path / "certificate.json"


@pytest.fixture
def save_record(path):
    """Saves `certificate` to `path`, and returns the file's JSON object."""

    def save_certificate(certificate):
        certificate.save(path)
        return json.loads(path.read_text())

    return save_certificate


@pytest.fixture
def check_edited(path):
    """Checks `record` with a new checksum, after `edits` such as {"problem.rows.0": []}.

    A string as `record` names a fixture file.
    """

    def check_record(record, edits):
        if isinstance(record, str):
            text = (Path(__file__).parent / f"version-1-{record}.json").read_text()
        else:
            text = json.dumps(record)
        record = json.loads(text)
        for location, value in edits.items():
            *parents, last = (int(key) if key.isdigit() else key for key in location.split("."))
            node = record
            for key in parents:
                node = node[key]
            node[last] = value
        path.write_text(json.dumps(record | {"sha256": compute_digest(record)}))
        return check_certificate_file(path)

    return check_record

import pytest


@pytest.fixture(scope="session")
def write_file(tmp_path_factory):
    """Write a file without newline translation. Hypothesis requires the session scope."""
    directory = tmp_path_factory.mktemp("files")

    def write_content(content, name="data.csv"):
        path = directory / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write_content

import pytest

from jaxpoly._cli import main


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    """Runs a command line in an empty folder, and gives its stdout and stderr."""
    monkeypatch.chdir(tmp_path)

    def run(line, status=0):
        capsys.readouterr()
        assert main(line.split() if isinstance(line, str) else line) == status
        return capsys.readouterr()

    return run


@pytest.fixture
def refusal(run):
    """The one line with which a command fails, having printed no result."""

    def refusal(line, status=1):
        out, err = run(line, status)
        assert out == ""
        assert err.startswith("jaxpoly: error: ") and err.count("\n") == 1
        return err

    return refusal

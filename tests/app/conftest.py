import pytest

from passlens.app.cli import main


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    """`cli(*args)` runs a command in an empty folder: its exit code, output and error output."""
    monkeypatch.chdir(tmp_path)

    def call(*args):
        with pytest.raises(SystemExit) as stopped:
            main([str(arg) for arg in args])
        return stopped.value.code, *capsys.readouterr()

    return call

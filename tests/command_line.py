from typer.testing import CliRunner

from featurelung.cli.app import app


def run(*arguments, status=0):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}

"""`twinllm parity`: exit codes and the three reports."""

import json
from xml.etree import ElementTree

import pytest
from typer.testing import CliRunner

from twinllm.cli import app

NAMES = [f"removed_constant_{index}" for index in range(40)]


@pytest.fixture
def run(folder_with, tmp_path):
    def invoke(old, new, *options):
        folders = [str(folder_with("old", old)), str(folder_with("new", new))]
        junit = tmp_path / "reports" / "parity.xml"
        arguments = ["parity", *folders, "--module", "sample", "--junit", str(junit), *options]
        return CliRunner().invoke(app, arguments), ElementTree.parse(junit).find("testsuite")

    return invoke


def test_the_same(run):
    result, suite = run("A = 1", "A = 1")
    assert result.exit_code == 0
    assert "no findings" in result.stdout
    assert (suite.get("tests"), suite.get("failures")) == ("1", "0")


def test_the_text_is_short_and_the_json_is_whole(run):
    old = " = ".join([*NAMES, "A", "1"])
    result, suite = run(old, "A = 1")
    assert result.exit_code == 1
    assert len(result.stdout.splitlines()) < 10
    assert "hasattr(sample, 'removed_constant_0')  # OLD True, NEW False" in result.stdout
    assert all(name in suite.find("testcase/failure").text for name in NAMES)

    result, _ = run(old, "A = 1", "--json")
    (finding,) = json.loads(result.stdout)["findings"]
    assert (finding["kind"], finding["effect"]) == ("removed", "refused")
    assert sorted(finding["names"]) == sorted(NAMES)


def test_could_not_run(run):
    result, suite = run("A = 1", "raise OSError('no driver')", "--json")
    assert result.exit_code == 2
    assert "no driver" in result.stderr
    assert "no driver" in json.loads(result.stdout)["error"]
    assert "no driver" in suite.find("testcase/error").get("message")


def test_a_modules_text_stays_text(run):
    new = "import atexit; atexit.register(print, '\\x1b[2J[bold]</failure>'); A = 1"
    result, suite = run("A = 1", new)
    assert "\\x1b[2J[bold]</failure>" in result.stdout
    assert "\\x1b[2J[bold]</failure>" in suite.find("testcase/failure").text

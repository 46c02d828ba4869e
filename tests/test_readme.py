"""Runs the README's commands and snippets. test_readme_install.py has those of pip."""

import json
import os
import shlex
import subprocess
import sys

import pytest
from typer.testing import CliRunner

import twinllm
from readme import BLOCKS, COMMANDS, ROOT, commands
from twinllm.cli import app

TESTED = ("make run", "make test", "pip install", "curl")
TESTED += ("twinllm info", "twinllm generate", "twinllm serve")


def words(start):
    [command] = commands(start)
    return shlex.split(command, comments=True)


def output_of(command):
    # An outer make must not pass its options on.
    environment = os.environ | {"MAKEFLAGS": "", "no_proxy": "127.0.0.1"}
    return subprocess.check_output(command, cwd=ROOT, env=environment, text=True)


def make(start, *options):
    return output_of([*words(start), "VENV=", f"PYTHON={sys.executable}", *options])


def twinllm_output(start):
    result = CliRunner().invoke(app, words(start)[1:])
    assert result.exit_code == 0, result.output
    return result.stdout


def test_every_command_has_a_test():
    assert not [command for command in COMMANDS if not command.startswith(TESTED)]


def test_make_test_covers_both_bindings():
    """It is what runs this test, so here it is only asked for its steps."""
    steps = make("make test", "--dry-run")
    for binding in ("nanobind", "pybind"):
        assert f"BINDING_TYPE={binding}" in steps
        assert f"TWINLLM_EXPECTED_BINDING={binding}" in steps
    assert "twinllm parity" in steps


@pytest.mark.network
def test_make_run():
    """On the build under test, which must not be replaced meanwhile."""
    binding = twinllm.binding_type
    text = make("make run", "--silent", f"BINDING={binding}", f"--assume-old=build-{binding}")
    assert text.startswith("A language model is")


def test_info():
    assert twinllm.binding_type in twinllm_output("twinllm info")


@pytest.mark.network
def test_generate():
    assert twinllm_output("twinllm generate").startswith(" Paris")


@pytest.mark.network
def test_python(capsys):
    [code] = [code for language, code in BLOCKS if language == "python"]
    exec(code, names := {})
    names["llm"].close()
    printed = capsys.readouterr().out
    assert printed.startswith(" Paris")
    assert " four," in printed


@pytest.mark.network
def test_server():
    command = [sys.executable, "-m", *words("twinllm serve")]
    port = command[command.index("--port") + 1]
    with subprocess.Popen([*command, "--port", "0"], stderr=subprocess.PIPE, text=True) as server:
        try:
            url = next(line for line in server.stderr if line.startswith("Serving ")).split()[-1]
            curl = [word.replace(f"http://127.0.0.1:{port}/v1", url) for word in words("curl")]
            assert curl[1].startswith(url)
            reply = json.loads(output_of(curl))
        finally:
            server.kill()
    assert "Paris" in reply["choices"][0]["message"]["content"]

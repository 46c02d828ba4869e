"""Runs the README's pip commands. `make test-install` lends them its build folder."""

import os
import shlex
import subprocess
import sys

from readme import ROOT, commands


def test_each_command_replaces_the_binding_by_the_one_that_its_comment_names(tmp_path):
    environment = os.environ | {"PYTHONPATH": str(tmp_path), "TWINLLM_BINDING_TYPE": ""}
    options = ["--no-build-isolation", "--no-deps", "--upgrade", "--target", tmp_path]
    # Backwards, so that the command without a flag follows one with it.
    for command in reversed(commands("pip install")):
        pip = [sys.executable, "-m", *shlex.split(command, comments=True), *options]
        subprocess.run(pip, cwd=ROOT, env=environment, check=True)
        info = subprocess.check_output([tmp_path / "bin/twinllm", "info"], env=environment)
        binding = "pybind" if "# pybind11" in command else "nanobind"
        assert f"binding   {binding} " in info.decode()

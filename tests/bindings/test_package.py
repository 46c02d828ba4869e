"""The shim, the stubs and the commands that report on the build."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from typer.testing import CliRunner

import twinllm
from twinllm import bindings
from twinllm.cli import app

PACKAGE = Path(twinllm.__file__).parent
REPOSITORY = Path(__file__).parents[2]


def run_python(*arguments, cwd=None):
    command = [sys.executable, *arguments]
    return subprocess.run(command, capture_output=True, text=True, cwd=cwd, timeout=120)


def test_binding_type_is_the_library_that_made_the_classes():
    metaclass = type(bindings.ModelConfig).__module__
    assert (
        metaclass == {"pybind": "pybind11_builtins", "nanobind": "nanobind"}[twinllm.binding_type]
    )
    assert twinllm.build_info()["binding_type"] == twinllm.binding_type


def test_import_is_light():
    code = "import sys, twinllm.bindings.executor; print({'torch', 'numpy'} & set(sys.modules))"
    assert run_python("-c", code).stdout == "set()\n"


def test_import_after_the_modules_were_forgotten():
    code = """if True:
        import sys, twinllm
        for name in [name for name in sys.modules if name.startswith("twinllm")]:
            del sys.modules[name]
        import twinllm.bindings.executor
        print(twinllm.bindings.executor.SamplingConfig(top_k=3).top_k)
    """
    result = run_python("-c", code)
    assert (result.stdout, result.stderr) == ("3\n", "")


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda module, shim: module.unlink(), "is not compiled for Python"),
        (lambda module, shim: module.write_text("broken"), "cannot be loaded"),
        (
            lambda module, shim: shim.write_text(
                shim.read_text().replace(twinllm.__version__, "9")
            ),
            "but the package is 9",
        ),
    ],
    ids=["missing", "unloadable", "stale"],
)
def test_broken_install_says_how_to_mend_it(tmp_path, damage, cause):
    package = shutil.copytree(PACKAGE, tmp_path / "twinllm", ignore=lambda *_: ["__pycache__"])
    damage(package / Path(bindings.__file__).name, package / "__init__.py")
    last_line = run_python("-S", "-c", "import twinllm", cwd=tmp_path).stderr.splitlines()[-1]
    assert last_line.startswith("ImportError")
    assert cause in last_line
    assert "pip install" in last_line


def test_stubs_match_this_build(tmp_path):
    def read_stubs(folder):
        return {path.name: path.read_text() for path in folder.glob("*.pyi")}

    assert run_python(REPOSITORY / "tools/generate_stubs.py", tmp_path).stderr == ""
    assert read_stubs(tmp_path) == read_stubs(PACKAGE / "bindings"), "run `make stubs`"
    assert (PACKAGE / "py.typed").exists()


def test_info():
    result = run_python("-m", "twinllm", "info")
    assert f"binding   {twinllm.binding_type} " in result.stdout
    assert ("CPU-only" in result.stdout) == (twinllm.build_info()["cuda_version"] is None)
    assert json.loads(CliRunner().invoke(app, ["info", "--json"]).stdout) == twinllm.build_info()


def test_bench_bindings():
    figures = json.loads(CliRunner().invoke(app, ["bench", "bindings", "--json"]).stdout)
    assert figures.pop("binding_type") == twinllm.binding_type
    assert {"tensor_argument_ns", "token_list_stock_ns", "token_array_ns"} <= figures.keys()
    assert all(figures[key] > 0 for key in figures if key.endswith("_ns"))

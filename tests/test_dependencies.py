"""Dependencies run one way, among the C++ folders and among the Python packages."""

import ast
import functools
import re
import sys
import tomllib
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]

#: What each part may use directly. It may also use whatever those may.
CPP_LAYERS = {
    "base": [],
    "runtime": ["base"],
    "kv_cache": ["base"],
    "testing": ["base"],
    "kernels": ["runtime"],
    "batch_manager": ["kv_cache"],
    "executor": ["batch_manager", "runtime"],
    "moe": ["runtime"],
    "userbuffers": ["kernels"],
}
PYTHON_LAYERS = {
    "bindings": [],
    "parity": [],
    "autotune": [],
    "models": ["bindings", "autotune"],
    "transfer": ["bindings"],
    "engine": ["models", "transfer"],
    "ranks": ["engine"],
    "start_up": ["ranks"],
    "llm": ["start_up"],
    "server": ["llm"],
    "bench": ["llm"],
    "tuning": ["bench"],
    "cli": ["server", "tuning", "parity"],
}
#: The layer of each name that the package itself exports lazily.
EXPORTS = {"LLM": "llm", "SamplingParams": "engine"}
DISTRIBUTIONS = {"sklearn": "scikit_learn", "pydantic_core": "pydantic"}
#: Optional for uvicorn, but the server needs it.
IMPORTED_FOR_US = {"httptools"}


def allowed(layers, name):
    return {name}.union(*(allowed(layers, below) for below in layers[name]))


def includes(path):
    return re.findall(r'^#include [<"](.+)[>"]', path.read_text(), re.MULTILINE)


@functools.cache
def imports(path):
    found = []
    package = path.relative_to(ROOT / "python").parts[:-1]
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            found += [alias.name.split(".") for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            base = package[: len(package) + 1 - node.level] if node.level else ()
            module = node.module.split(".") if node.module else []
            found += [[*base, *module, alias.name] for alias in node.names]
    return found


def imported_layers(path):
    for name in imports(path):
        if name[0] == "twinllm" and len(name) > 1:
            yield EXPORTS.get(name[1], name[1])


@pytest.mark.parametrize("folder", sorted(path.name for path in (ROOT / "src/cpp").iterdir()))
def test_the_core_includes_downwards_and_knows_no_python(folder):
    forbidden = set(CPP_LAYERS) - allowed(CPP_LAYERS, folder)
    forbidden |= {"bindings_common", "Python.h", "pybind11", "nanobind", "torch", "ATen", "c10"}
    assert not [
        f"{path.name} includes {header}"
        for path in (ROOT / "src/cpp" / folder).rglob("*.*")
        for header in includes(path)
        if header.split("/")[0] in forbidden
    ]


def test_python_imports_downwards():
    wrong = []
    for path in (ROOT / "python/twinllm").rglob("*.py"):
        layer = Path(path.relative_to(ROOT / "python/twinllm").parts[0]).stem
        if layer in PYTHON_LAYERS:
            forbidden = set(PYTHON_LAYERS) - allowed(PYTHON_LAYERS, layer)
            wrong += [f"{path} imports {name}" for name in forbidden & set(imported_layers(path))]
    assert not wrong


def test_the_package_requires_what_it_imports_and_nothing_else():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    required = {re.match(r"[\w-]+", line)[0].replace("-", "_") for line in project["dependencies"]}
    imported = {
        DISTRIBUTIONS.get(name[0], name[0])
        for path in (ROOT / "python/twinllm").rglob("*.py")
        for name in imports(path)
    }
    assert imported - sys.stdlib_module_names - {"twinllm"} == required - IMPORTED_FOR_US

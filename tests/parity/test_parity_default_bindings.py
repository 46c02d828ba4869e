"""The checker on one API, bound the default way in both libraries."""

import hashlib
import os
import subprocess
import sys
import sysconfig
from pathlib import Path

import nanobind
import pybind11
import pytest

from twinllm.parity import Effect, compare

SOURCE = Path(__file__).with_name("default_bindings.cpp")
CALLS = [
    "sample.twice(3)",
    "sample.negate(False)",
    "sample.length('abc')",
    "sample.total([1, 2])",
    "sample.size_of(sample.Cell(2))",
    "sample.is_on(sample.Mode.ON)",
    "sample.check(1)",
    "sample.first(np.ones(3))",
    "sample.fill(np.ones(3))",
]


def compile_sample(library, folder):
    module = folder / f"sample{sysconfig.get_config_var('EXT_SUFFIX')}"
    if module.exists():
        return
    root = Path(nanobind.include_dir()).parent
    flags = {
        "pybind": [f"-I{pybind11.get_include()}"],
        "nanobind": [
            "-DNANOBIND",
            f"-I{root / 'include'}",
            f"-I{root / 'ext/robin_map/include'}",
            root / "src/nb_combined.cpp",
        ],
    }[library]
    partial = module.with_suffix(f".{os.getpid()}")
    command = [os.environ.get("CXX", "c++"), "-std=c++20", "-O0", "-shared", "-fPIC"]
    command += ["-fvisibility=hidden", f"-I{sysconfig.get_path('include')}", *flags]
    subprocess.run([*command, SOURCE, "-o", partial], check=True)
    partial.rename(module)


@pytest.fixture(scope="module")
def builds(pytestconfig, tmp_path_factory):
    """Kept in pytest's cache, since the suite runs once for each of twinllm's own bindings."""
    inputs = f"{SOURCE.read_text()}{pybind11.__version__}{nanobind.__version__}"
    digest = hashlib.sha256(inputs.encode()).hexdigest()[:12]
    make_folder = getattr(getattr(pytestconfig, "cache", None), "mkdir", tmp_path_factory.mktemp)
    folders = {name: make_folder(f"parity-{name}-{digest}") for name in ("pybind", "nanobind")}
    for library, folder in folders.items():
        compile_sample(library, folder)
    return folders


@pytest.fixture(scope="module")
def report(builds):
    return compare(builds["pybind"], builds["nanobind"], "sample", calls=CALLS)


def test_protocols_that_differ_are_found_and_no_others(report, found):
    assert {key for key in found(report) if key[0] != "argument"} == {
        ("hash", "silent", "Cell"),
        ("enum-truth", "silent", "Level.LOW"),
        ("enum-int", "refused", "Mode"),
        ("enum-unknown", "refused", "Mode"),
        ("enum-unknown", "refused", "Level"),
        ("enum-name", "exception", "Mode"),
        ("enum-name", "exception", "Level"),
        ("old-pickle", "refused", "Mode"),
        ("old-pickle", "refused", "Level"),
        ("weakref", "refused", "Cell"),
        ("weakref", "refused", "Session"),
        ("with", "refused", "Session"),
        ("pickle-protocol-0", "accepted", "Cell"),
        ("pickle-protocol-0", "accepted", "Session"),
        ("repr", "text", "Mode"),
        ("repr", "text", "Level"),
    }


@pytest.mark.parametrize(
    ("name", "variant", "effect"),
    [
        ("twice", "a NumPy float for an int", Effect.REFUSED),
        ("Cell", "a NumPy float for an int", Effect.REFUSED),
        ("negate", "None", Effect.REFUSED),
        ("negate", "a NumPy bool", Effect.REFUSED),
        ("length", "bytes for a str", Effect.REFUSED),
        ("total", "a generator", Effect.REFUSED),
        ("total", "a set", Effect.REFUSED),
        ("size_of", "None", Effect.REFUSED),
        ("is_on", "an int for an enum", Effect.ACCEPTED),
        ("check", "a negative int", Effect.EXCEPTION),
        ("first", "a list for an array", Effect.REFUSED),
        ("first", "a read-only array", Effect.REFUSED),
        ("first", "a wrong shape", Effect.EXCEPTION),
        ("fill", "a strided array", Effect.SILENT),
    ],
)
def test_a_conversion_that_differs_is_found(report, name, variant, effect):
    differences = [one for finding in report.findings for one in finding.differences]
    assert (name, variant, effect) in {(one.name, one.variant, one.effect) for one in differences}


def test_silent_changes_come_first(report):
    ranks = [list(Effect).index(finding.effect) for finding in report.findings]
    assert ranks[0] == 0
    assert ranks == sorted(ranks)


def show(line, folder):
    """What the line does at the prompt of a plain interpreter."""
    script = "import sys; exec(compile(sys.argv[1], '<line>', 'single'))"
    result = subprocess.run(
        [sys.executable, "-c", script, line], cwd=folder, capture_output=True, text=True
    )
    error = result.stderr.splitlines()[-1:] if result.returncode else []
    return result.returncode, result.stdout, error


def test_each_kind_of_line_shows_its_finding_in_a_plain_interpreter(report, builds):
    for finding in {finding.kind: finding for finding in report.findings}.values():
        line = finding.differences[0].python
        assert show(line, builds["pybind"]) != show(line, builds["nanobind"]), line


@pytest.mark.parametrize("library", ["pybind", "nanobind"])
def test_a_build_equals_itself(builds, library):
    report = compare(builds[library], builds[library], "sample", calls=CALLS)
    assert report.same, str(report)
    assert report.lines_run > 150

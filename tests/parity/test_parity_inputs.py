"""What a user hands to the checker: builds, a calls file, an allow file, limits."""

import subprocess
import sys
import venv
import zipfile

import pytest

from twinllm.parity import ParityError, compare
from twinllm.parity.inputs import read_allowances, read_calls

COUNTER = """
    ready = False
    def start():
        global ready
        ready = True
    def answer():
        assert ready
        return {0}
    class Counter:
        def __init__(self, count): self.count = count
        def add(self, step): self.count += step * {0}
        def read(self): return self.count
"""


def write_wheel(path, files):
    with zipfile.ZipFile(path, "w") as wheel:
        for name, text in files.items():
            wheel.writestr(name, text)
    return path


def test_a_wheel_against_an_interpreter_without_numpy(tmp_path, found):
    files = {
        "sample-1.0.data/purelib/sample.py": "def f(x): return 1",
        "sample-1.0.dist-info/METADATA": "Name: sample\nVersion: 1.0\nRequires-Dist: numpy\n"
        "Requires-Dist: never-wanted; extra == 'dev'\n",
    }
    wheel = write_wheel(tmp_path / "sample-1.0-py3-none-any.whl", files)
    venv.create(tmp_path / "env", symlinks=True)
    packages = next((tmp_path / "env").glob("lib/*/site-packages"))
    (packages / "sample.py").write_text("def f(x): return 1 + (x is None)")
    report = compare(wheel, tmp_path / "env/bin/python", "sample", calls=["f(1)"])
    assert found(report)["argument", "silent", "f"].variant == "None"
    assert "a side has no NumPy" in str(report)


def test_a_line_carries_the_statements_that_it_needs(compare_sources, found):
    calls = [
        "unrelated = 5",
        "c = sample.Counter(0)",
        "for _ in range(2):",
        "    c.add(1)",
        "c.read()",
        "sample.start()",
        "sample.answer()",
    ]
    differences = found(compare_sources(COUNTER.format(1), COUNTER.format(2), calls=calls))
    assert differences["call", "silent", "Counter.read"].python == (
        "import sample; c = sample.Counter(0); exec('for _ in range(2):\\n    c.add(1)'); c.read()"
    )
    assert "sample.start(); " in differences["call", "silent", "answer"].python


def test_what_follows_from_a_refused_call_is_not_reported_again(compare_sources, found):
    calls = ["text = make()", "size(text)"]
    source = "def make(): return {}\ndef size(text): return len(text)"
    report = compare_sources(source.format("'ab'"), source.format("1 / 0"), calls=calls)
    assert set(found(report)) == {("call", "refused", "make")}


def test_files_as_an_editor_on_windows_saves_them(compare_sources, found, tmp_path):
    calls, allow = tmp_path / "calls.txt", tmp_path / "allow.txt"
    (tmp_path / "data").write_text("abc")
    calls.write_bytes(
        b"\xef\xbb\xbf# Calls\r\n\r\nm.size(\r\n  open(__file__[:-9] + 'data').read(),\r\n)\r\n"
    )
    allow.write_bytes(b"\xef\xbb\xbfsample.A # why\r\n\r\n  B*,\tConstant\r\nC hash\r\n")
    source = "A = B1 = C = {0}\ndef size(text): return len(text) * {0}"
    report = compare_sources(source.format(1), source.format(2), calls=calls, allow=allow)
    assert set(found(report)) == {("constant", "silent", "C"), ("call", "silent", "size")}
    assert report.allowed[0].names == ["A", "B1"]
    assert report.notes == (f"{allow}, line 4 (C) allows nothing that differs",)


@pytest.mark.parametrize(
    ("read", "content", "message"),
    [
        (read_calls, b"f(1)\nf(2", "line 2: .* never closed"),
        (read_calls, b"# nothing\n", "holds no call"),
        (read_calls, b'["f(1)"]', "holds no call"),
        (read_calls, "f(1)".encode("utf-16"), "not UTF-8"),
        (read_calls, b"f()\n" * 2001, "2001 statements"),
        (read_calls, b"#" * (1 << 21), "larger than 1 MiB"),
        (read_calls, b"f(" + b"1+" * 50_000 + b"1)", "cannot be read as Python"),
        (read_allowances, b"\nCell hashing", "line 2: 'hashing' is not a kind"),
        (read_allowances, b"- Cell", "line 1: '-' is not a name"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_refused_with_its_cause(tmp_path, read, content, message):
    (tmp_path / "file").write_bytes(content)
    with pytest.raises(ParityError, match=message):
        read(tmp_path / "file")


@pytest.mark.parametrize(
    ("new", "options", "message"),
    [
        ("import missing", {}, "NEW .* could not import sample: .*No module named 'missing'"),
        ("import os; os.abort()", {}, "could not import sample: it crashed"),
        ("A = 1", {"calls": ["", "sample.tpyo()"]}, "line 2: not a known-good .* AttributeError"),
        ("A = 1", {"calls": "absent.py"}, "absent.py cannot be read"),
        ("A = 1", {"module": "my-module"}, "not a module name"),
        ("A = 1", {"module": "json"}, "holds no module or package named 'json'"),
        ("A = 1", {"timeout": float("nan")}, "timeout must be"),
        ("A = 1", {"memory_limit": 0}, "memory limit must be"),
    ],
)
def test_a_comparison_that_cannot_run_says_why(compare_sources, new, options, message):
    with pytest.raises(ParityError, match=message):
        compare_sources("A = 1", new, **options)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("notes.txt", "not a wheel, a folder or a Python interpreter"),
        ("sample.so", "pass the folder"),
        ("sample-1.0-py3-none-any.whl", "cannot be unpacked"),
        ("sample-1.0-cp27-cp27m-win32.whl", "does not fit this Python"),
    ],
)
def test_a_bad_build_is_refused_with_its_cause(tmp_path, name, message):
    (tmp_path / name).write_text("text")
    with pytest.raises(ParityError, match=message):
        compare(tmp_path / name, tmp_path, "sample")


def test_the_checker_loads_no_heavy_library():
    code = "import sys, twinllm.parity; print({'torch', 'numpy'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"

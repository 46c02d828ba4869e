"""What the checker finds, and what it leaves alone, on modules written in Python."""

import pytest

from twinllm.parity.kinds import Effect
from twinllm.parity.signatures import compare_signatures, parse_signature, read_signatures

OLD_SURFACE = """
    import enum, os
    from collections import OrderedDict
    LIMIT = 3
    class Color(enum.Enum):
        RED = 1
        BLUE = 2
    class Error(ValueError): pass
    class Base: pass
    class Box(Base):
        class Lid:
            def lift(self): pass
        size = property(lambda self: 1, lambda self, value: None)
        def __len__(self): return 0
        def area(self): pass
    def resize(width, height=1): pass
    def move(x): pass
    def gone(): pass
"""
NEW_SURFACE = """
    import enum, sys
    from typing import Optional
    LIMIT = 4
    class Color(enum.Enum):
        RED = 5
        GREEN = 2
    class Error(RuntimeError): pass
    class Base: pass
    class Box:
        class Lid: pass
        size = property(lambda self: 2)
        area = property(lambda self: 0)
    def resize(width, height=2, depth=1): pass
    def move(dx): pass
"""


def test_surface(compare_sources, found):
    differences = found(compare_sources(OLD_SURFACE, NEW_SURFACE))
    assert set(differences) == {
        ("constant", "silent", "LIMIT"),
        ("enum-value", "silent", "Color.RED"),
        ("repr", "text", "Color"),
        ("old-pickle", "refused", "Color"),
        ("new-pickle", "accepted", "Color"),
        ("removed", "refused", "Color.BLUE"),
        ("added", "accepted", "Color.GREEN"),
        ("base", "silent", "Error"),
        ("base", "silent", "Box"),
        ("removed", "refused", "Box.Lid.lift"),
        ("removed", "refused", "Box.__len__"),
        ("truth", "silent", "Box"),
        ("setter", "refused", "Box.size"),
        ("getter", "silent", "Box.size"),
        ("replaced", "refused", "Box.area"),
        ("default", "silent", "resize"),
        ("parameter", "accepted", "resize"),
        ("parameter", "refused", "move"),
        ("removed", "refused", "gone"),
    }


def test_a_renamed_module_with_re_exports_is_the_same(compare_sources):
    core = """
        class Box:
            def __init__(self, size=1): self.size = size
            def __repr__(self): return f"{__name__.partition('.')[0]}.Box"
        def twice(x): return 2 * x
    """
    new = {"after/__init__.py": "from after._core import Box, twice", "after/_core.py": core}
    calls = ["from before import twice", "twice(2)", "after.Box(3)"]
    report = compare_sources({"before.py": core}, new, "before:after", calls=calls)
    assert report.same, str(report)


def test_a_changed_field_is_named_in_the_line(compare_sources, found):
    source = """
        class Box:
            def __init__(self, open=False): self.open = {}
    """
    report = compare_sources(source.format("open"), source.format("open is True"))
    difference = found(report)["argument", "silent", "Box"]
    assert difference.python == "import sample; sample.Box(open=int(False)).open"
    assert (difference.old, difference.new) == ("0", "False")


def test_only_known_calls_are_made(compare_sources, tmp_path):
    source = f"""
        def erase(): open({str(tmp_path / "called")!r}, "w")
        class Box:
            def __init__(self): open("scratch-file", "w")
            def erase(self): erase()
        class Key:
            def __init__(self, path): erase()
    """
    assert compare_sources(source, source).same
    assert not [*tmp_path.rglob("called"), *tmp_path.rglob("scratch-file")]


def test_values_that_change_from_run_to_run_are_not_findings(compare_sources):
    source = """
        import os, random, time
        STARTED = time.time_ns()
        HOME = __file__
        class Die:
            face = property(lambda self: random.random())
            address = property(lambda self: f"die at {id(self):#x}")
            folder = property(lambda self: os.getcwd())
    """
    report = compare_sources(source, source)
    assert report.same, str(report)
    assert "change from run to run: Die.face, STARTED" in str(report)


def test_faults_are_findings_and_the_run_goes_on(compare_sources, found):
    old = """
        def crash(): return 1
        def leave(): return 1
        def hang(): return 1
        def grab(): return 1
        def last(): return 1
    """
    new = """
        import atexit, os, sys, time
        atexit.register(print, "leaked 3 instances!", file=sys.stderr)
        def crash(): os.abort()
        def leave(): os._exit(0)
        def hang(): time.sleep(600)
        def grab(): return len(bytearray(1 << 30))
        def last(): return 2
    """
    calls = ["crash()", "leave()", "hang()", "grab()", "last()"]
    report = compare_sources(old, new, calls=calls, timeout=1, memory_limit=512)
    assert {key: one.new for key, one in found(report).items()} == {
        ("call", "fatal", "crash"): "crashes (Aborted)",
        ("call", "fatal", "leave"): "exits with code 0",
        ("call", "fatal", "hang"): "hangs",
        ("call", "refused", "grab"): "raises MemoryError",
        ("call", "silent", "last"): "2",
        ("exit", "fatal", ""): "prints 'leaked 3 instances!'",
    }


def test_a_crash_on_both_sides_is_a_note(compare_sources):
    source = """
        import os
        print("a banner is not noise at exit")
        class Box:
            size = property(lambda self: os.abort())
    """
    report = compare_sources(source, source)
    assert report.same, str(report)
    assert report.notes == ("crash or hang on both sides: Box.size",)


def test_a_crash_at_exit_that_needs_a_live_object(compare_sources, found):
    new = """
        import os, sys
        class Box:
            def __del__(self, finalizing=sys.is_finalizing, abort=os.abort):
                if finalizing(): abort()
    """
    differences = found(compare_sources("class Box: pass", new))
    assert differences["exit", "fatal", ""].python == "import sample; kept = [sample.Box()]"


def test_a_module_that_starts_a_thread_at_import_keeps_it(compare_sources, found):
    source = """
        from concurrent.futures import ThreadPoolExecutor
        _pool = ThreadPoolExecutor(1)
        _pool.submit(int).result()
        def ask(): return _pool.submit({}).result()
    """
    report = compare_sources(source.format("int"), source.format("str"), calls=["ask()"])
    assert set(found(report)) == {("call", "silent", "ask")}


def differences_between(old_doc, new_doc):
    node = {"signature": None, "static": False, "takes_class": False}
    old, new = (read_signatures({**node, "doc": doc}, in_class=True) for doc in (old_doc, new_doc))
    assert old
    assert new
    return [(kind, effect) for kind, effect, _, _ in compare_signatures(old, new)]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("f(self: m.C, arg0: int) -> None", "f(self, arg: int, /) -> None"),
        ("f(self: m.C, e: m.E = <E.A: 0>)", "f(self, e: m.E = E.A)"),
        ("f(self: m.C, e: list = [<E.A: 0>, <E.B: 1>])", "f(self, e: list = [E.A, E.B])"),
        ("f(self: m.C, x: float = 0)", "f(self, x: float = 0.0)"),
        ("f(self: m.C, s: str = ', )')", "f(self, s: str = ', )')"),
        (
            "f(self: m.C, c: m.C = <m.C object at 0x7f01>)",
            "f(self, c: m.C = <m.C object at 0x7f99>)",
        ),
        (
            "f(self: m.C, a: std::map<int, int>, b: int)",
            "f(self, a: ndarray[shape=(*, 2)], b: int)",
        ),
        (
            "f(*args, **kwargs)\nOverloaded function.\n\n1. f(self, a: int)\n\n2. f(self)",
            "f(self) -> None\nf(self, a: int) -> None\n\nOverloaded function.\n\n1. ``f(self)``",
        ),
    ],
)
def test_each_librarys_way_to_write_a_signature_is_no_difference(old, new):
    assert differences_between(old, new) == []


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("f(self, e: E = <E.A: 0>)", "f(self, e: E = E.B)", ("default", Effect.SILENT)),
        ("f(self, e: list = [<E.A: 0>])", "f(self, e: list = [E.B])", ("default", Effect.SILENT)),
        ("f(self, e: list = [<E.A: 0>])", "f(self, e: list = [])", ("default", Effect.SILENT)),
        ("f(self, v: V = V(1, 2))", "f(self, v: V = V(1, 3))", ("default", Effect.SILENT)),
        ("f(self, a: int)", "f(self, arg: int, /)", ("parameter", Effect.REFUSED)),
        ("f(self, a: int)", "f(self, *, a: int)", ("parameter", Effect.REFUSED)),
        ("f(self, a: int = 1)", "f(self, a: int)", ("parameter", Effect.REFUSED)),
        ("f(self, arg0: int)", "f(self, a: int)", ("parameter", Effect.ACCEPTED)),
        ("f(self, a: int)\nf(self, a: str)", "f(self, a: int)", ("overload", Effect.REFUSED)),
    ],
)
def test_signatures_that_differ(old, new, expected):
    assert differences_between(old, new) == [expected]


def test_a_changed_default_is_shown_alone_and_in_one_spelling():
    old, new = parse_signature("x=0, e=<E.A: 0>)"), parse_signature("x=0.0, e=E.B)")
    assert compare_signatures([old], [new]) == [("default", Effect.SILENT, "e=E.A", "e=E.B")]

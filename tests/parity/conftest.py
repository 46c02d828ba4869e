import textwrap

import pytest

from twinllm.parity import compare


@pytest.fixture
def folder_with(tmp_path):
    """Writes `files`, or the source of a module named `sample`, into a new folder."""

    def write(name, files):
        for path, source in ({"sample.py": files} if isinstance(files, str) else files).items():
            file = tmp_path / name / path
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(textwrap.dedent(source))
        return tmp_path / name

    return write


@pytest.fixture
def compare_sources(folder_with):
    def run(old, new, module="sample", **options):
        return compare(folder_with("old", old), folder_with("new", new), module, **options)

    return run


@pytest.fixture(scope="session")
def found():
    """A report's differences, by kind, effect and name."""

    def index(report):
        return {
            (one.kind, one.effect.name.lower(), one.name): one
            for finding in report.findings
            for one in reversed(finding.differences)
        }

    return index

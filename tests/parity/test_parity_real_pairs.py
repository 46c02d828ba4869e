"""Two projects' real moves from pybind11 to nanobind, from their published wheels."""

import subprocess
import sys

import pytest

from twinllm.parity import compare

pytestmark = [
    pytest.mark.network,
    pytest.mark.skipif(sys.version_info >= (3, 13), reason="the older releases have no such wheel"),
]


def download(folder, name, *versions):
    for version in versions:
        command = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps"]
        command += ["--only-binary", ":all:", "--dest", folder / version, f"{name}=={version}"]
        subprocess.run(command, check=True)
    return [next((folder / version).glob("*.whl")) for version in versions]


def test_mapbox_earcut(tmp_path):
    call = (
        "triangulate_float32(np.array([[0, 0], [4, 0], [4, 4], [2, 1], [0, 4]], 'float32'), "
        "np.array([5], 'uint32'))"
    )
    wheels = download(tmp_path, "mapbox_earcut", "1.0.3", "2.0.0")
    report = compare(*wheels, "mapbox_earcut", calls=[call])
    assert [(finding.title, finding.differences[0].variant) for finding in report.findings] == [
        ("Now refused: a list for an array", "a list for an array"),
        ("Now refused: a read-only array", "a read-only array"),
        ("ValueError became TypeError", "a wrong shape"),
    ]
    variants = {one.variant for finding in report.findings for one in finding.differences}
    assert not variants & {"Fortran order", "an empty input"}


def test_gemmi(tmp_path, found):
    report = compare(*download(tmp_path, "gemmi", "0.6.7", "0.7.0"), "gemmi")
    assert set(found(report)) >= {
        ("hash", "silent", "UnitCell"),
        ("enum-int", "refused", "EntityType"),
        ("weakref", "refused", "UnitCell"),
        ("old-pickle", "refused", "UnitCell"),
    }
    assert len(str(report).splitlines()) <= 100

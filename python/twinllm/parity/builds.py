"""Turns what the user named as OLD or NEW into an interpreter and folders to import from."""

import importlib.metadata
import os
import shutil
import subprocess
import sys
import zipfile
from dataclasses import dataclass
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.tags import sys_tags
from packaging.utils import InvalidWheelFilename, parse_wheel_filename

from twinllm.parity.errors import ParityError

MAX_WHEEL_BYTES = 16 << 30
INSTALL_TIMEOUT = 900  # Seconds.


@dataclass(frozen=True)
class Build:
    python: str
    folders: tuple[Path, ...] = ()  # Empty when the module is installed in `python`.


def prepare_build(role: str, source: str, scratch: Path) -> Build:
    path = (
        Path(source).expanduser().absolute()
    )  # Not resolved: a virtual environment's python is a link.
    if (path / "pyvenv.cfg").is_file():
        return Build(str(path / "bin" / "python"))
    if source and path.is_dir():
        return Build(sys.executable, (path,))
    if path.is_file() and path.suffix.lower() == ".whl":
        unpack_wheel(role, path, scratch / "wheel")
        install_missing_requirements(role, scratch / "wheel", scratch / "requirements")
        return Build(sys.executable, (scratch / "wheel", scratch / "requirements"))
    if path.is_file() and (".so" in path.suffixes or path.suffix == ".py"):
        raise ParityError(
            f"{role} is a module file; pass the folder to import it from, such as {path.parent}"
        )
    if interpreter := shutil.which(source) or shutil.which(path):
        return Build(str(Path(interpreter).absolute()))
    problem = (
        "is not a wheel, a folder or a Python interpreter"
        if source and path.exists()
        else "does not exist"
    )
    raise ParityError(f"{role} {source!r} {problem}")


def unpack_wheel(role: str, wheel: Path, target: Path) -> None:
    try:
        tags = parse_wheel_filename(wheel.name)[3]
    except InvalidWheelFilename:
        tags = frozenset()  # A renamed wheel says nothing of its platform; the import decides.
    if tags and tags.isdisjoint(sys_tags()):
        raise ParityError(
            f"{role} {wheel.name} does not fit this Python ({next(iter(sys_tags()))}); "
            "install it in an environment that it fits and pass that environment's interpreter"
        )
    try:
        with zipfile.ZipFile(wheel) as archive:
            if sum(entry.file_size for entry in archive.infolist()) > MAX_WHEEL_BYTES:
                raise ParityError(
                    f"{role} {wheel.name} unpacks to more than {MAX_WHEEL_BYTES >> 30} GiB"
                )
            archive.extractall(target)
    except (OSError, zipfile.BadZipFile) as error:
        raise ParityError(f"{role} {wheel} cannot be unpacked: {error}") from error
    for library in target.glob("*.data/p*lib"):
        shutil.copytree(library, target, dirs_exist_ok=True)


def is_installed(requirement: Requirement) -> bool:
    try:
        return requirement.specifier.contains(
            importlib.metadata.version(requirement.name), prereleases=True
        )
    except importlib.metadata.PackageNotFoundError:
        return False


def install_missing_requirements(role: str, unpacked: Path, target: Path) -> None:
    distributions = importlib.metadata.distributions(path=[str(unpacked)])
    try:
        requirements = [
            Requirement(line) for found in distributions for line in found.requires or ()
        ]
    except InvalidRequirement as error:
        raise ParityError(f"{role} has a requirement that cannot be read: {error}") from error
    needed = [
        found
        for found in requirements
        if found.marker is None or found.marker.evaluate({"extra": ""})
    ]
    missing = [str(found) for found in needed if not is_installed(found)]
    if not missing:
        return
    command = [
        sys.executable,
        "-m",
        "pip",
        "install",
        "--quiet",
        "--disable-pip-version-check",
        "--no-compile",
    ]
    command += ["--only-binary", ":all:", "--target", os.fspath(target), *missing]
    try:
        subprocess.run(
            command,
            check=True,
            capture_output=True,
            stdin=subprocess.DEVNULL,
            timeout=INSTALL_TIMEOUT,
        )
    except (subprocess.CalledProcessError, subprocess.TimeoutExpired) as error:
        reason = (error.stderr or b"").decode(errors="replace").strip().rpartition("\n")[
            2
        ] or "it timed out"
        raise ParityError(
            f"{role} needs {', '.join(missing)}, which pip could not install ({reason}); "
            "install it here, or pass an interpreter that has the wheel installed"
        ) from error

"""Prints what pyproject.toml needs to build, run and serve the named extras, one a line.

pip has no way to install these without also building the project.
"""

import sys
import tomllib
from pathlib import Path

config = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text(encoding="utf-8"))
requirements = config["build-system"]["requires"] + config["project"]["dependencies"]
for extra in sys.argv[1:]:
    requirements += config["project"]["optional-dependencies"][extra]
print(*requirements, sep="\n")

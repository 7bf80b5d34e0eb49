"""Prints pip requirements that pin each lower bound in pyproject.toml.

`lower_bounds.py run` covers the dependencies and the extras, and `lower_bounds.py build` what builds kio.
"""

import re
import sys
from pathlib import Path

import tomllib

_TOOL_EXTRAS = ("lint", "bench")


def requirements(stage: str) -> list[str]:
    document = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())
    extras = document["project"]["optional-dependencies"]
    optional = [each for name in extras if name not in _TOOL_EXTRAS for each in extras[name]]
    stages = {
        "build": document["build-system"]["requires"],
        "run": [*document["project"]["dependencies"], *optional],
    }
    return stages[stage]


if __name__ == "__main__":
    # The pattern stops at `;`, since a comparison in an environment marker is no bound.
    pins = {re.sub(r"^([^;]*)>=", r"\1==", each) for each in requirements(sys.argv[1])}
    print(*sorted(pins), sep="\n")

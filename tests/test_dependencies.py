"""`pyproject.toml` and the lock files against the imports in the source."""

import ast
import re
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PYPROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
PACKAGES = PYPROJECT["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]
RUNTIME_REQUIREMENTS = PYPROJECT["project"]["dependencies"]
DEV_REQUIREMENTS = PYPROJECT["dependency-groups"]["dev"]


def parse_distribution_names(requirements):
    return {re.sub(r"[-_.]+", "-", re.match(r"[\w.-]+", requirement)[0]).lower() for requirement in requirements}


def find_third_party_imports(directories):
    modules = set()
    for path in (path for directory in directories for path in (ROOT / directory).rglob("*.py")):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                modules.update(alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and not node.level:
                modules.add(node.module)
    return {module.partition(".")[0] for module in modules} - {*sys.stdlib_module_names, *PACKAGES, *directories}


@pytest.mark.parametrize(
    ("directories", "requirements"),
    [(PACKAGES, RUNTIME_REQUIREMENTS), (["tests", "benchmarks"], RUNTIME_REQUIREMENTS + DEV_REQUIREMENTS)],
    ids=["runtime", "dev"],
)
def test_every_imported_package_is_declared(directories, requirements):
    declared, distributions = parse_distribution_names(requirements), packages_distributions()
    undeclared = [
        module
        for module in find_third_party_imports(directories)
        if not parse_distribution_names(distributions.get(module, [module])) & declared
    ]
    assert undeclared == []


@pytest.mark.parametrize(
    ("file_name", "requirements"),
    [("requirements.lock", RUNTIME_REQUIREMENTS), ("requirements-dev.lock", DEV_REQUIREMENTS)],
)
def test_lock_file_pins_every_declared_package_and_names_no_registry(file_name, requirements):
    content = (ROOT / file_name).read_text()
    assert parse_distribution_names(requirements) <= parse_distribution_names(content.splitlines())
    assert "://" not in content

"""Python's thin modules hold only what the libc that it was built against declares."""

import ast

import pytest

from support import needs
from support.binaries import tool

THIN = {"errno", "fcntl", "mmap", "os", "resource", "select", "signal", "socket", "stat", "time"}
MISSING = """
import sys
for module, name in (word.split(".") for word in sys.argv[1:]):
    if not hasattr(__import__(module), name):
        print(module, name)
"""


def used_names(source):
    nodes = list(ast.walk(ast.parse(source)))
    imported = {
        alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names
    }
    for node in nodes:
        match node:
            case ast.Attribute(ast.Name(module), name) if module in imported & THIN:
                yield f"{module}.{name}"
            case ast.ImportFrom(module, names) if module in THIN:
                yield from (f"{module}.{alias.name}" for alias in names)


@pytest.mark.runtimes
@pytest.mark.parametrize("python", ["python3.12", "python3.13"])
def test_condas_python_has_every_name_that_is_used(python):
    files = tool("git", "ls-files", "*.py", ":!tests", ":!bench", cwd=needs.ROOT).splitlines()
    used = {name for file in files for name in used_names((needs.ROOT / file).read_bytes())}
    assert "os.eventfd" in used
    assert tool(str(needs.fetched(python) / "bin/python"), "-c", MISSING, *used) == ""

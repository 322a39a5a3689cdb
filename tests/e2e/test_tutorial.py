"""The tutorial's commands, taken from its page, do what it says."""

import re
import subprocess

import pytest

from support import needs
from support.opencl import runtime

PAGE = (needs.ROOT / "docs/guide/tutorial.md").read_text()


def blocks(language):
    return re.findall(rf"^```{language}\n(.*?)^```", PAGE, re.M | re.S)


def test_its_kernels_are_the_examples():
    sources = "".join(path.read_text() for path in (needs.ROOT / "examples/nbody").glob("*.cl"))
    shown = [line.strip() for block in blocks("c") for line in block.splitlines()]
    assert shown and not [line for line in shown if line not in sources]


@pytest.mark.runtimes  # It compiles three kernels, and takes too long for the quick tests.
def test_its_commands_lead_to_a_faster_kernel(cardprof, tmp_path):
    (tmp_path / "examples").symlink_to(needs.ROOT / "examples")
    variables = cardprof.env | runtime("pocl", tmp_path / "cache")[1]
    variables["PATH"] = f"{cardprof.bin}:{variables['PATH']}"
    output = {}
    for command in re.findall(r"^\$ (.*)", "".join(blocks("console")).replace("\\\n", ""), re.M):
        done = subprocess.run(
            command, shell=True, cwd=tmp_path, env=variables, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        output[" ".join(command.split()[1:3])] = done.stdout + done.stderr

    assert "heavy-math in pull" in output["record -o"]
    assert "float strength = pow(" in output["advise first"]
    assert re.search(r"1  best .* pull", output["sweep first"])
    assert "not-vectorised in pull" in output["advise second"]
    assert "! not-vectorised" in output["annotate second"]
    ranked = re.findall(
        r"(best|tied|ok) .* 1024/16 .*/(\w+)\.cl", output["sweep examples/nbody/*.cl"]
    )
    assert [name for _, name in ranked] == ["third", "second", "first"]
    assert re.search(
        r"0 B +0 B +64 .*100.0%  amd:gfx90a", output["compile examples/nbody/third.cl"]
    )

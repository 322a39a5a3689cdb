"""What Tab offers, in real shells."""

import shlex
import subprocess

import pytest

from support import needs, results
from support.product import BIN, Cardprof

BASH = """eval "$(cardprof completion bash)"
compopt() { :; }
COMP_WORDS=("$@") COMP_CWORD=$(($# - 1))
$(complete -p cardprof | sed 's/.*-F \\([^ ]*\\).*/\\1/') cardprof
printf '%s\\n' "${COMPREPLY[@]}"
"""


@pytest.fixture(scope="module")
def awkward(tmp_path_factory):
    return results.awkward(Cardprof(tmp_path_factory.mktemp("completion")))


def offered(cardprof, *command):
    env = cardprof.env | {"PATH": f"{BIN}:{cardprof.env['PATH']}", "HOME": str(cardprof.home)}
    done = subprocess.run(command, env=env, cwd=cardprof.folder, capture_output=True, text=True)
    assert not done.stderr
    return [line.partition("\t")[0] for line in done.stdout.splitlines() if line]


def in_bash(cardprof, line):
    return offered(cardprof, "bash", "-c", BASH, "bash", "cardprof", *shlex.split(line))


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("ex", ["export"]),
        ("export r --format p", ["parquet", "perfetto", "pprof"]),
        ("diff --fail", ["--fail-above"]),
        ("report r --group-by thread,mo", ["thread,module"]),
        ("report absent --function ''", []),
    ],
)
def test_commands_flags_and_values(cardprof, line, words):
    assert in_bash(cardprof, line) == words


def test_a_results_own_names_are_offered_if_the_shell_would_not_act_on_them(awkward):
    cardprof = awkward.cardprof
    functions = in_bash(cardprof, f"report {awkward.path} --function ''")
    assert "main" in functions and not set(functions) & set(results.AWKWARD_NAMES.values())
    assert in_bash(cardprof, f"diff {awkward.path} other --module aw") == ["awkward"]


def test_fish(awkward):
    line = f"cardprof why {awkward.path} --event page"
    script = f"cardprof completion fish | source; complete -C '{line}'"
    (word,) = offered(awkward.cardprof, needs.tool("fish"), "--no-config", "-c", script)
    assert word.startswith("page-faults")

"""What the stacks of programs/stacks.c must be, on any architecture."""

import re
from collections import Counter

from cardprof.symbols.model import CUT_STACK
from support import results

OPTIMISED = ("-O2", "-fomit-frame-pointer", "-pthread")
KINDS = (
    "leaves", "deep", "interrupted", "clocks", "threaded", "forked", "loading", "again", "tableless"
)  # fmt: skip
# By a function: a pattern for every stack that has it, from `main` or the thread's start on.
_CALLERS = {
    "leaf": "main;leaves;(first|second);leaf",
    "bottom": "main;deep;(recurse;){41}bottom",
    "handler": "main;interrupted;[^;]+;handler",
    "clocks": "main;clocks",
    "in_thread": "^[^;]+;[^;]+;in_thread",
    "in_child": "main;forked;in_child",
    "loading": "main;loading",
    "bare": "main;tableless;bare",
}


def stacks_of(result):
    """Returns the weight of each stack, as a tuple of names from the outermost."""
    stacks = Counter()
    for line in results.export(result, "folded").read_text().splitlines():
        names, _, weight = line.rpartition(" ")
        stacks[tuple(names.split(";"))] += int(weight)
    return stacks


def having(stacks, name):
    return Counter({stack: weight for stack, weight in stacks.items() if name in stack})


def cut_share(stacks):
    return having(stacks, CUT_STACK).total() / stacks.total()


def assert_whole_and_right(stacks):
    assert cut_share(stacks) <= 0.01, having(stacks, CUT_STACK).most_common(5)
    for function, pattern in _CALLERS.items():
        whole = [stack for stack in having(stacks, function) if CUT_STACK not in stack]
        assert whole, f"no whole stack has {function}"
        assert [stack for stack in whole if not re.search(pattern, ";".join(stack))] == []

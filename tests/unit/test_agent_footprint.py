"""The agent loads no large library that it can do without."""

import sys

from support.binaries import tool


def test_the_agent_starts_without_openssl():
    script = "import cardprof.agent.main; print(open('/proc/self/maps').read())"
    bare, agent = (tool(sys.executable, "-c", text) for text in (script.partition("; ")[2], script))
    assert "cygrpc" in agent
    assert ("libcrypto" in agent) == ("libcrypto" in bare)


def test_a_deferred_module_works_once_it_is_used():
    script = (
        "import asyncio; before = 'asyncio.events' in sys.modules; "
        "print(before, asyncio.run(asyncio.sleep(0, 7)))"
    )
    printed = tool(sys.executable, "-c", f"import sys, cardprof.agent.main; {script}")
    assert printed.split() == ["False", "7"]

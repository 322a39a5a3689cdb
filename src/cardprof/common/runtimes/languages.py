"""The languages that compile the whole program as it runs.

Python is not among them: its own switch, PYTHONPERFSUPPORT, lowers its limit of recursion.
"""

from cardprof.common.runtimes.runtime import Runtime

JAVA_AGENT = "libcardprof_java.so"
EVERY_NODE_VARIABLE = "CARDPROF_EVERY_NODE"

NODE = Runtime(
    "node",
    r"node(js)?|libnode\.so.*",
    {"NODE_OPTIONS": "--perf-prof"},
    "V8 then logs each function that it compiles, and does not move code",
    is_option_list=True,
    advice="node announces code when started with NODE_OPTIONS=--perf-prof, in a working "
    "directory that it can write to; since V8 prints its log in any other, cardprof sets that only "
    "for a node that it launches and for the nodes that this one starts, unless you record with "
    f"--env {EVERY_NODE_VARIABLE}=1",
)
JAVA = Runtime(
    "Java",
    r"libjvm\.so",
    {"JAVA_TOOL_OPTIONS": "-XX:+PreserveFramePointer"},
    'compiled methods keep a frame pointer, and Java prints a "Picked up" line',
    is_option_list=True,
    advice="if cardprof launched the program, a note says why a JVM ran without its agent; Java "
    f"announces code when started with -agentpath:FOLDER/{JAVA_AGENT}, where FOLDER "
    "holds the collector that `cardprof-agent --print-env` names, and a running JVM writes a perf "
    "map on `jcmd PID Compiler.perfmap`",
)
RUNTIMES = (NODE, JAVA)

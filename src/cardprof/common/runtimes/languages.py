"""The languages that compile the whole program as it runs."""

from cardprof.common.runtimes.runtime import Runtime

RUNTIMES = (
    Runtime(
        "node",
        r"node(js)?|libnode\.so.*",
        {"NODE_OPTIONS": "--perf-prof"},
        "V8 then logs each function that it compiles, and does not move code",
        is_option_list=True,
        litter=("jit-{pid}.dump", "isolate-*-{pid}-v8.log"),
        own_flag=r"--(perf[-_]|prof|log).*",
    ),
    Runtime(
        "Java",
        r"libjvm\.so",
        {
            # The map is written once, at exit, so no address may be reused before then.
            "JAVA_TOOL_OPTIONS": "-XX:+IgnoreUnrecognizedVMOptions -XX:+UnlockDiagnosticVMOptions"
            " -XX:+DumpPerfMapAtExit -XX:+PreserveFramePointer -XX:-MethodFlushing"
        },
        "compiled methods keep a frame pointer, and are never freed",
        is_option_list=True,
        litter=("/tmp/perf-{pid}.map",),
        own_flag=r"-XX:\+DumpPerfMapAtExit",
    ),
)

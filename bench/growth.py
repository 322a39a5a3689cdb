"""Whether time and memory grow faster than the input: each count, against a tenth of it.

growth.py [threads|processes|loads|debug]...
"""

import sys
from pathlib import Path

from measuring import CARDPROF, HERE, Run, keep_only_raw_data, rows, run, scratch, verdict

COUNTS = {"threads": 1000, "processes": 10_000, "loads": 100_000, "debug": 110}
_FUNCTIONS = 6000


def debug_program(copies: int) -> list[object]:
    """Builds a program from `copies` of an object with 3 MB of DWARF. Returns `record`'s words."""
    if not Path("part.o").exists():
        fields = " ".join(f"int field{n};" for n in range(12))
        parts = [
            f"struct s{n} {{ {fields} }};\n"
            f"static inline void step{n}(volatile struct s{n} *s) {{ s->field1 += {n}; }}\n"
            f"static void f{n}(void) {{\n volatile struct s{n} s = {{0}};\n"
            f" for (int i = 0; i < 2000; i++) step{n}(&s);\n}}\n"
            for n in range(_FUNCTIONS)
        ]
        listed = ", ".join(f"f{n}" for n in range(_FUNCTIONS))
        Path("part.c").write_text(
            f"{''.join(parts)}static void (*volatile all[])(void) = {{{listed}}};\n"
            "__attribute__((constructor)) static void start(void) {\n"
            f" for (int n = 0; n < {_FUNCTIONS}; n++) all[n]();\n}}\n"
        )
        Path("main.c").write_text("int main(void) { return 0; }\n")
        run("cc", "-O1", "-g", "-c", "part.c", "main.c")
    run("cc", "main.o", *["part.o"] * copies, "-o", name := f"linked{copies}")
    Path("symbols").mkdir(exist_ok=True)
    run("objcopy", "--only-keep-debug", name, debug := Path(f"symbols/{name}.debug"))
    run("strip", name)
    print(f"  its debug file has {debug.stat().st_size / 1e6:.0f} MB")
    return ["--search-dir", "symbols", "--", f"./{name}"]


def measure(kind: str, count: int) -> dict[str, Run]:
    target = (
        debug_program(count) if kind == "debug" else ["-F", 4000, "--", "./crowds", kind, count]
    )
    recorded = run(CARDPROF, "record", "-o", result := f"{kind}{count}", *target)
    keep_only_raw_data(result)
    keys = {"threads": "thread,function", "processes": "process,function", "debug": "line"}
    reported = run(CARDPROF, "report", result, "--group-by", keys.get(kind, "function"))
    (info,), unnamed = rows("info", result), sum(row["share"] for row in rows("why", result))
    print(f"  {count:,}: {info['samples']:,} samples, {info['lost']} lost, {unnamed:.1%} unnamed")
    return {"recording, with the program": recorded, "first report": reported}


def main() -> None:
    with scratch():
        run("cc", "-O1", "-fno-omit-frame-pointer", HERE / "crowds.c", "-pthread", "-o", "crowds")
        for kind in sys.argv[1:] or COUNTS:
            print(kind)
            small, large = (measure(kind, COUNTS[kind] // part) for part in (10, 1))
            for what, few in small.items():
                many = large[what]
                time, memory = many.cpu_s / few.cpu_s, many.peak_mb / few.peak_mb
                figure = f"{many.cpu_s:.1f} s of CPU ({time:.1f} times), "
                figure += f"{many.peak_mb:.0f} MB ({memory:.1f} times)"
                verdict(what, figure, max(time, memory) <= 10, "at most 10 times")


if __name__ == "__main__":
    main()

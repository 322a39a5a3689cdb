"""Whether advice helps programs from packages. It needs `.ci/setup`, and libopenmpi-dev.

python bench/advice.py [--keep FOLDER] [--rounds N] [RULE]...

Each program is recorded through a daemon, to see that `advise` gives the advice. It also runs
unrecorded, in turns with a version that follows the advice, and the best run of each is compared.
advice_cases.py lists the programs. advice_clblast.py and advice_gpu.py have further ones. Elapsed
times need a quiet machine.
"""

import argparse
import re
from pathlib import Path

from advice_cases import CASES, WITHOUT_A_PROGRAM, Case, Version
from measuring import CARDPROF, Run, rows, run, scratch, through_daemon, verdict

_LEAST_GAIN = 1.1


def prepared(case: Case, version: Version, folder: Path) -> list[str]:
    """Returns the command of one version, after editing and compiling a copy of its source."""
    folder.mkdir(parents=True)
    source = folder / (case.source.name if case.source else "none")
    if case.source:
        content = case.source.read_text()
        for pattern, replacement in (case.edits | version.edits).items():
            content, count = re.subn(pattern, replacement, content)
            assert count, f"{case.source} has no {pattern}"
        source.write_text(content)
    if version.compiler:
        run(*version.compiler.split(), source, "-o", folder / "program", "-lm")
    words = f"{case.command} {version.arguments}".format(source=source, folder=folder).split()
    variables = (f"{case.variables} {version.variables}").format(folder=folder).split()
    return ["env", "-C", str(folder), *variables, *words]


def best(runs: tuple[Run, ...]) -> dict[str, float]:
    cpu_s, wall_s = min(done.cpu_s for done in runs), min(done.wall_s for done in runs)
    return {"CPU time": cpu_s, "elapsed time": wall_s}


def measure(case: Case, folder: Path, rounds: int) -> None:
    before = prepared(case, case.before, folder / "before")
    after = prepared(case, case.after, folder / "after")
    # The first round also fills the caches of compiled kernels.
    pairs = [(run(*before), run(*after)) for _ in range(rounds)]
    run(CARDPROF, "record", "-q", "--card=bench", "-o", folder / "result", "--", *before)
    found = [row for row in rows("advise", folder / "result") if row["rule"] == case.rule]
    is_advised = any(case.words in row["advice"] for row in found)
    old, new = map(best, zip(*pairs, strict=True))
    ratios = (f"{name} {old[name]:.2f} s, {old[name] / new[name]:.2f} times" for name in old)
    verdict(
        f"{case.rule}; {case.program}; {case.change}",
        "; ".join([*ratios, "advised" if is_advised else "not advised"]),
        is_advised == (old[case.measure] >= _LEAST_GAIN * new[case.measure]),
        f"advised if {case.measure} gains {_LEAST_GAIN} times",
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--keep", type=lambda word: Path(word).absolute())
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("rules", nargs="*")
    options = parser.parse_args()
    with scratch() as temporary, through_daemon():
        for name, chosen in CASES.items():
            if not options.rules or {name, chosen.rule} & set(options.rules):
                measure(chosen, (options.keep or temporary) / name, options.rounds)
    print(f"No program from a package is known to get: {', '.join(WITHOUT_A_PROGRAM)}")

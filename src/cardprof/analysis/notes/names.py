"""Notes about the names and lines that were not found."""

from collections.abc import Collection

from cardprof.analysis.notes.wording import quoted_path, some
from cardprof.analysis.table import percent
from cardprof.results.result import Result
from cardprof.symbols.model import DYNAMIC, GPU_CODE, NO_SPLIT_UNIT


def naming_note(result: Result, unnamed_share: float) -> str:
    if not unnamed_share:
        return "Every sample has a name."
    return (
        f"{percent(unnamed_share)} of the samples have no name. "
        f"`cardprof why {quoted_path(result)}` says why."
    )


def rejection_notes(result: Result, except_paths: Collection[str] = ()) -> list[str]:
    """Returns a note for each file that was found for a module, but could not be used."""
    rejected = dict.fromkeys(pair for card in result.cards for pair in card.names.rejected)
    return [
        f"For {module}, {tried.path} was rejected: {tried.verdict}."
        for module, tried in rejected
        if tried.path not in except_paths
    ]


def missing_line_notes(result: Result, only: Collection[str] | None = None) -> list[str]:
    """Returns the notes on modules without lines, or on those of them that `only` has."""
    by_problem: dict[str, list[str]] = {}
    for card in result.cards:
        for module, problem in card.lines.problems.items():
            if only is None or module in only:
                by_problem.setdefault(problem, []).append(module)
    notes = []
    for problem, modules in by_problem.items():
        if problem.startswith(NO_SPLIT_UNIT):
            notes.append(
                f"No inlined frames for {some(modules)}: {problem}. Give `cardprof resolve` its "
                "folder with `--search-dir runtime=DIR`."
            )
            continue
        note = f"No lines for {some(modules)}: {problem}."
        if set(modules) - {GPU_CODE, DYNAMIC}:
            note += " Compile with -g, or give `cardprof resolve` the debug files."
        if DYNAMIC in modules and not all(c.index.summary.jit_lines for c in result.cards):
            note += (
                " For lines from Intel's OpenCL runtime or numba, run `cardprof record "
                "--jit-lines`, which can make the code slower."
            )
        notes.append(note)
    return notes

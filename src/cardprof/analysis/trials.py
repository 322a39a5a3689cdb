"""Ranks the trials of a sweep, and says what the ranking rests on."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from cardprof.analysis.table import Column, Row, Table, Unit, percent
from cardprof.common.text import counted
from cardprof.common.trials import medians
from cardprof.proto.trials_pb2 import Outcome, Trial
from cardprof.results.sweep import SweepState

_STATUSES = {Outcome.OK: "ok", Outcome.WRONG: "wrong", Outcome.FAILED: "failed"}
_RESOURCES = ("registers", "shared_bytes", "spill_bytes", "private_bytes")
_MOST_REASONS, _MOST_NUMBERS = 8, 8
_COLUMNS = [
    Column("trial", "Trial", Unit.NUMBER),
    Column("verdict", "Verdict"),
    Column("median_ns", "Median", Unit.NANOSECONDS),
    Column("precision", "Within", Unit.SHARE),
    Column("spread_ns", "Spread", Unit.NANOSECONDS),
    Column("ratio", "Ratio", Unit.DECIMAL),
    Column("repeats", "Repeats", Unit.COUNT),
]
_IF_KNOWN = [
    Column("registers", "Registers", Unit.COUNT),
    Column("spill_bytes", "Spills", Unit.BYTES),
    Column("shared_bytes", "Shared", Unit.BYTES),
]


def trials(state: SweepState) -> Table:
    """Returns a row for each trial that was tried. Each problem's best comes first."""
    problems: dict[int, list[Outcome]] = defaultdict(list)
    for _, outcome in sorted(state.outcomes.items()):
        if outcome.status in _STATUSES:
            problems[outcome.trial.problem].append(outcome)
    rows = [row for each in problems.values() for row in _ranked(each, state.sweep.precision)]
    _add_settings(rows)
    columns = [*_COLUMNS, *(c for c in _IF_KNOWN if any(row[c.key] for row in rows))]
    columns += [Column("work_sizes", "Global/local"), Column("settings", "Settings")]
    return Table(columns, rows, list(_notes(state, rows, list(problems.values()))))


def _ranked(outcomes: list[Outcome], precision: float) -> Iterator[Row]:
    """Yields the rows of one problem. One that was launched only once is no match for the rest."""
    outcomes.sort(key=lambda each: (each.status, not each.is_settled, each.times.median_ns))
    best = outcomes[0] if outcomes[0].status == Outcome.OK and outcomes[0].is_settled else None

    def is_tied(outcome: Outcome) -> bool:
        if not best or outcome is best or outcome.status != Outcome.OK or not outcome.is_settled:
            return False
        is_near = outcome.times.median_ns <= best.times.median_ns * (1 + precision)
        return is_near or outcome.times.low_ns <= best.times.high_ns

    has_tie = any(map(is_tied, outcomes))
    for outcome in outcomes:
        row = _row(outcome)
        row |= {"is_best": outcome is best, "ratio": None}
        row["is_tied"] = has_tie if outcome is best else is_tied(outcome)
        if best and outcome.status == Outcome.OK and best.times.median_ns > 0:
            row["ratio"] = outcome.times.median_ns / best.times.median_ns
        row["verdict"] = "tied" if row["is_tied"] else "best" if row["is_best"] else row["status"]
        yield row


def _row(outcome: Outcome) -> Row:
    trial, times, resources = outcome.trial, outcome.times, outcome.resources
    is_repeated = times.repeats > 1
    sizes = ["x".join(map(str, each)) or "auto" for each in (trial.global_size, trial.local_size)]
    return {
        "trial": trial.number,
        "kernel": trial.kernel,
        "file": trial.source_name,
        "global_size": list(trial.global_size),
        "local_size": list(trial.local_size) or None,
        "work_sizes": "/".join(sizes),
        "defines": {define.name: define.value for define in trial.defines},
        "arguments": _scalars(trial),
        "problem": trial.problem,
        "status": _STATUSES[outcome.status],
        "reason": outcome.reason or None,
        "checked_against": outcome.checked_against or None,
        "median_ns": round(times.median_ns) if times.repeats else None,
        "precision": medians.precision(times) if is_repeated else None,
        "spread_ns": round(times.spread_ns) if is_repeated else None,
        "repeats": times.repeats,
        **{key: getattr(resources, key) if resources.HasField(key) else None for key in _RESOURCES},  # type: ignore[arg-type]
    }


def _scalars(trial: Trial) -> dict[str, str]:
    return {a.name: ":".join(a.numbers.lanes) for a in trial.arguments if a.HasField("numbers")}


def _add_settings(rows: list[Row]) -> None:
    """Gives each row a text with its kernel, and with whatever else sets it apart."""
    settings = [row["defines"] | row["arguments"] for row in rows]
    names = dict.fromkeys(name for each in settings for name in each)
    varied = [name for name in names if len({each.get(name) for each in settings}) > 1]
    has_files = len({row["file"] for row in rows}) > 1
    for row, values in zip(rows, settings, strict=True):
        words = [row["file"]] if has_files else []
        words += [row["kernel"], *(f"{name}={values[name]}" for name in varied if name in values)]
        row["settings"] = " ".join(words)


def _named(numbers: Sequence[int]) -> str:
    """Returns a phrase such as "trials 1, 2 and 5"."""
    words = list(map(str, sorted(numbers)))
    if len(words) > _MOST_NUMBERS:
        words[_MOST_NUMBERS - 1 :] = [f"{len(words) - _MOST_NUMBERS + 1:,} more"]
    return f"trials {', '.join(words[:-1])} and {words[-1]}" if words[1:] else f"trial {words[0]}"


def _notes(state: SweepState, rows: list[Row], problems: list[list[Outcome]]) -> Iterator[str]:
    if any(row["repeats"] for row in rows):
        yield (
            f"Times are of {' and '.join(state.devices)}. A median is within the given share of "
            "the true one with 95% confidence, and its spread holds the middle half of the repeats."
        )
    if len(state.devices) > 1:
        yield "The sweep went on with another device, so its times cannot all be compared."
    if any(row["is_tied"] for row in rows):
        yield "Tied trials cannot be told apart from the fastest."
    timed = [row for row in rows if row["status"] == "ok" and row["precision"] is not None]
    if vague := [row["trial"] for row in timed if row["precision"] > state.sweep.precision]:
        yield (
            f"The time ran out before {_named(vague)} reached the precision of "
            f"{percent(state.sweep.precision)}."
        )
    if len(problems) > 1:
        yield (
            f"The trials solve {len(problems):,} different problems, by their scalars and their "
            "largest buffer. Each problem has its own reference output and its own best."
        )
    yield from _reasons(rows)
    yield from _on_checks(problems)
    yield from state.notes
    outcomes = state.outcomes.values()
    if once := [outcome.trial.number for outcome in outcomes if not outcome.is_settled]:
        yield f"The sweep was stopped when {_named(once)} had been launched, but not yet timed."
    if (left := state.sweep.trial_count - len(outcomes)) > 0:
        yield f"It has not tried {left:,} of its {counted(state.sweep.trial_count, 'trial')}."


def _reasons(rows: list[Row]) -> Iterator[str]:
    by_reason: dict[tuple[str, str], list[int]] = defaultdict(list)
    for row in sorted(rows, key=lambda row: row["trial"]):
        if row["reason"]:
            by_reason[row["status"], row["reason"]].append(row["trial"])
    for (status, reason), numbers in list(by_reason.items())[:_MOST_REASONS]:
        verb = "failed" if status == "failed" else "are wrong" if numbers[1:] else "is wrong"
        yield f"{_named(numbers).capitalize()} {verb}: {reason.rstrip('.')}."
    if (more := len(by_reason) - _MOST_REASONS) > 0:
        yield f"--format csv has the other {counted(more, 'reason')}."


def _on_checks(problems: list[list[Outcome]]) -> Iterator[str]:
    """Yields the warnings that `ok` may mean less than it seems to."""
    idle, unchecked, outvoted = [], [], []
    for outcomes in problems:
        right = [each for each in outcomes if each.status == Outcome.OK]
        idle += [each.trial.number for each in right if not each.writes]
        references = {each.checked_against for each in outcomes}
        for each in (each for each in right if each.writes and not each.checked_against):
            if f"trial {each.trial.number}" not in references and len(right) > 1:
                unchecked.append(each.trial.number)
        wrong = [each for each in outcomes if each.status == Outcome.WRONG]
        if len(right) == 1 and sum(each.checked_against.startswith("trial") for each in wrong) > 1:
            outvoted.append(right[0].trial.number)
    if idle:
        yield f"No buffer was changed by {_named(idle)}, so check the arguments and the sizes."
    if unchecked:
        yield (
            f"The output of {_named(unchecked)} was not checked, because no other trial has "
            "buffers of the same names and sizes."
        )
    if outvoted:
        yield (
            f"No other trial agrees with {_named(outvoted)}, which may itself be the wrong one. "
            "--expect gives the right output, and --tolerance allows for rounding."
        )

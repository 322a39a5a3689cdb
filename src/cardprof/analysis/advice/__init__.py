"""Runs the rules, and ranks what they find by the share of time involved.

A *rule* looks for one kind of problem in a *profile*, which is the selected part of one card's
recording. A *finding* is a problem, with its evidence and what to try. The *quick look* is the run
of the rules that follows every recording.
"""

import logging
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from typing import TYPE_CHECKING

from cardprof.analysis.advice import rules
from cardprof.analysis.advice.finding import Finding, NotChecked, TooLarge
from cardprof.analysis.advice.profile import Profile, one_rank, profiles
from cardprof.analysis.profile.imbalance import ranks_of
from cardprof.analysis.select.selection import Selection, all_labels, select
from cardprof.analysis.select.thread_keys import label_values
from cardprof.analysis.table import Column, Table, Unit, percent
from cardprof.common.labels import RANK, TRIAL
from cardprof.results.result import Result

if TYPE_CHECKING:
    from cardprof.analysis.code.listing import Listing

log = logging.getLogger(__name__)

_ALL_CLEAR = "Nothing stands out."
_NO_DATA = "Nothing could be checked, because nothing was recorded."
_COLUMNS = [
    Column("share", "Share", Unit.SHARE),
    Column("rule", "Rule"),
    Column("function", "Function"),
    Column("evidence", "Evidence"),
    Column("advice", "Advice"),
]


def advise(result: Result, selection: Selection, is_quick: bool = False) -> Table:
    """Returns the findings of all rules. A rule that crashes is among the table's failures.

    A quick look reads no lines, and leaves out what would take long in a large result. Its notes
    name only the rules that it left out for that reason, or that failed.
    """
    selected = select(result, selection)
    if selected.derived:  # Such as device-time, which the rules that need it read themselves.
        selection = replace(selection, event=None)
        selected = select(result, selection)
    found: list[Finding] = []
    unchecked: dict[str, list[str]] = defaultdict(list)
    crashed: list[str] = []

    def check(profile: Profile, of_job: bool) -> None:
        card = f" on {profile.card.entry.name}" if len(result.cards) > 1 and not of_job else ""
        for name in rules.names():
            try:
                if getattr(rules.load(name), "JUDGES_JOB", False) == of_job:
                    found.extend(_findings(name, profile))  # What came before a failure is kept.
            except NotChecked as reason:
                if not is_quick or isinstance(reason, TooLarge):
                    unchecked[f"{card}: {reason}"].append(name)
            except Exception as error:  # The other rules' findings still hold.
                unchecked[f"{card}: {_cause(name, error)}"].append(name)
                crashed.append(name)

    for profile in islice(profiles(result, selection, selected, is_quick), 1):
        check(profile, of_job=True)
    narrowed, rank = one_rank(result, selection, [each.rank for each in found])
    of_narrowed = selected if rank is None else select(result, narrowed)
    for profile in profiles(result, narrowed, of_narrowed, is_quick):
        check(profile, of_job=False)
    found.sort(key=lambda finding: -finding.share)
    table = Table(_COLUMNS, [finding.as_row() for finding in found])
    if not is_quick:
        table.notes += selected.notes
        if rank is not None and len(ranks_of(result, selection)) > 1:
            table.notes.append(
                f"The rules about code looked at rank {rank} alone, and their shares are of that. "
                "--rank chooses another."
            )
        if len(all_labels(result, TRIAL)) > 1 and TRIAL not in selection.patterns:
            table.notes.append("These findings are about all trials together. --trial N takes one.")
        if not (found or crashed):
            table.notes.append(_ALL_CLEAR if result.has_data else _NO_DATA)
    table.notes += [f"Did not check {', '.join(names)}{why}." for why, names in unchecked.items()]
    table.failures = _failures(crashed)
    return table


def mark(result: Result, selection: Selection, listings: list["Listing"]) -> list[str]:
    """Puts the findings about one function beside their instructions, and into its notes.

    Returns the failures, as a table has them, of any rules that crashed.
    """
    builds = {listing.build: listing for listing in listings}
    selected = select(result, selection)
    crashed = []
    for profile in profiles(result, selection, selected, is_quick=True):
        profile.listings = [
            listing for listing in listings if listing.origin.cards[:1] == [profile.card.entry.name]
        ]
        for name in rules.names() if profile.listings else ():
            try:
                is_wanted = getattr(rules.load(name), "MARKS_CODE", False)
                found = list(_findings(name, profile)) if is_wanted else []
            except NotChecked:  # `advise` says why.
                continue
            except Exception as error:  # The listing is still wanted.
                profile.listings[0].notes.append(f"Did not check {name}: {_cause(name, error)}.")
                crashed.append(name)
                continue
            for finding in found:
                if listing := builds.get(finding.place.build or 0):
                    listing.notes.append(f"{name}: {finding.evidence} {finding.advice}")
                    for address in finding.place.addresses:
                        label = f"{name}: {percent(finding.share)} of all samples"
                        listing.findings.setdefault(address, []).append(label)
    return _failures(crashed)


def _cause(name: str, error: Exception) -> str:
    """Returns why a rule crashed, for a note. --verbose also shows the traceback."""
    log.debug("the rule %s failed", name, exc_info=error)
    return f"it failed with {type(error).__name__}: {error}"


def _failures(crashed: list[str]) -> list[str]:
    if not (names := list(dict.fromkeys(crashed))):
        return []
    noun = "rule" if len(names) == 1 else "rules"
    return [f"the advice is incomplete, because the {noun} {', '.join(names)} failed"]


def _findings(name: str, profile: Profile) -> Iterator[Finding]:
    card, rule = profile.card.entry.name, rules.load(name)
    if TRIAL in profile.card.index.summary.labels and getattr(rule, "JUDGES_HOST", False):
        return iter(())
    if getattr(rule, "JUDGES_JOB", False):
        return (replace(f, rule=name, card=_card_of(profile, f.rank)) for f in rule.find(profile))
    rank = profile.card.entry.rank
    return (replace(finding, rule=name, card=card, rank=rank) for finding in rule.find(profile))


def _card_of(profile: Profile, rank: int | None) -> str:
    cards = profile.card.result.cards
    return next((c for c in cards if rank in label_values(c, RANK)), profile.card).entry.name

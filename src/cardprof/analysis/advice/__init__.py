"""Runs the rules, and ranks what they find by the share of time involved."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

from cardprof.analysis.advice import rules
from cardprof.analysis.advice.finding import Finding, NotChecked, TooLarge
from cardprof.analysis.advice.profile import Profile, profiles
from cardprof.analysis.select.selection import Selection, select
from cardprof.analysis.table import Column, Table, Unit, percent
from cardprof.results.result import Result

if TYPE_CHECKING:
    from cardprof.analysis.code.listing import Listing

_COLUMNS = [
    Column("share", "Share", Unit.SHARE),
    Column("rule", "Rule"),
    Column("function", "Function"),
    Column("evidence", "Evidence"),
    Column("advice", "Advice"),
]


def advise(result: Result, selection: Selection, is_quick: bool = False) -> Table:
    """A quick look reads no lines, and leaves out what would take long in a large result.

    Its notes name only the rules that it left out for that reason, or that failed.
    """
    selected = select(result, selection)
    found: list[Finding] = []
    unchecked: dict[str, list[str]] = defaultdict(list)
    for profile in profiles(result, selection, selected, is_quick):
        card = f" on {profile.card.entry.name}" * (len(result.cards) > 1)
        for name in rules.names():
            try:
                found.extend(_findings(name, profile))  # What came before a failure is kept.
            except NotChecked as reason:
                if not is_quick or isinstance(reason, TooLarge):
                    unchecked[f"{card}: {reason}"].append(name)
            except Exception as error:  # The other rules' findings still hold.
                unchecked[f"{card}: it failed with {type(error).__name__}: {error}"].append(name)
    found.sort(key=lambda finding: -finding.share)
    notes = [] if is_quick else selected.notes + ["Nothing stands out."] * (not found)
    notes += [f"Did not check {', '.join(names)}{why}." for why, names in unchecked.items()]
    return Table(_COLUMNS, [finding.as_row() for finding in found], notes)


def mark(result: Result, selection: Selection, listings: list["Listing"]) -> None:
    """Puts the findings about one function beside their instructions, and into its notes."""
    builds = {listing.build: listing for listing in listings}
    selected = select(result, selection)
    for profile in profiles(result, selection, selected, is_quick=True):
        profile.listings = [
            own for own in listings if own.origin.cards[:1] == [profile.card.entry.name]
        ]
        for name in rules.names() if profile.listings else ():
            try:
                is_wanted = getattr(rules.load(name), "MARKS_CODE", False)
                found = list(_findings(name, profile)) if is_wanted else []
            except Exception:  # `advise` says why. The listing is still wanted.
                continue
            for finding in found:
                if listing := builds.get(finding.place.build or 0):
                    listing.notes.append(f"{name}: {finding.evidence} {finding.advice}")
                    for address in finding.place.addresses:
                        label = f"{name}: {percent(finding.share)} of all samples"
                        listing.findings.setdefault(address, []).append(label)


def _findings(name: str, profile: Profile) -> Iterator[Finding]:
    card = profile.card.entry.name
    return (replace(finding, rule=name, card=card) for finding in rules.load(name).find(profile))

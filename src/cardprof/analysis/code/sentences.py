"""What is said before and after a listing."""

import numpy as np

from cardprof.analysis.code import tables
from cardprof.analysis.code.listing import Listing
from cardprof.analysis.table import percent
from cardprof.common.text import counted

_NOTABLE_SKID = 0.05
_MOST_SKIDS = 3
_MOST_FILES = 4


def title(listing: Listing, builds: int) -> list[str]:
    """Returns the heading: a line that names the listing, and others on its code and origin."""
    head, function = tables.header(listing), listing.function
    name = f"{function.name} [{function.where}]" if function.where else function.name
    first = f"{name} in {function.module}"
    if builds > 1:
        first += f", listing {listing.build} of {builds} (--build {listing.build})"
    if listing.events:
        first += (
            f": {counted(head['samples'], listing.counts.noun)} of {next(iter(listing.events))}"
        )
        first += f", {percent(head['share'])} of all"
    facts = [
        head["size"] is not None and counted(head["size"], "byte"),
        listing.architecture,
        {None: "", "scalar": "scalar"}.get(head["vectors"], f"widest vectors: {head['vectors']}"),
        head["lanes"] and f"{counted(head['lanes'], 'work-item')} at a time",
        head["variant"] and f"for {head['variant']}",
        head["ran"] is not None and ("ran" if head["ran"] else "did not run"),
    ]
    origin = [
        listing.symbol not in ("", function.name) and function.is_kernel and listing.symbol,
        head["device"] and f"device: {head['device']}",
        head["program"] is not None and f"program {head['program']}",
        head["options"] is not None and f"options: {head['options'] or 'none'}",
    ]
    lines = ("; ".join(part for part in parts if part) for parts in (facts, origin))
    return [first, *filter(None, lines)]


def hottest_loop(listing: Listing) -> str:
    """Returns the sentence that names the hottest loop, or "" if no loop has samples."""
    if listing.hottest_loop is None:
        return ""
    loops = tables.loops(listing).rows
    best = loops[0]
    at = f" at {best['place']}" if best["place"] else ""
    vectors = f", {best['vectors']}" if best["vectors"] else ""
    whole = "this time" if listing.counts.has_callees else "these samples"
    sentence = (
        f"Hottest loop: loop {best['loop']}{at}, with {percent(best['share'])} of {whole} "
        f"({counted(best['instructions'], 'instruction')} from {best['address']:#x}{vectors})."
    )
    copies = [loop for loop in loops if at and loop["place"] == best["place"] and loop["samples"]]
    if len(copies) > 1:
        share = percent(sum(loop["share"] for loop in copies))
        sentence += f" Its {len(copies)} copies have {share} together."
    return sentence


def skids(listing: Listing) -> dict[int, list[int]]:
    """The hot rows whose samples may have been earned by other rows."""
    counts = listing.counts
    hot = np.flatnonzero(counts.shares >= _NOTABLE_SKID).tolist() if counts.may_skid else []
    hot.sort(key=lambda row: -counts.shares[row])
    return {row: before for row in hot if (before := list(listing.before(row)))}


def _on_skid(listing: Listing) -> list[str]:
    if not (found := skids(listing)):
        return []
    sentence = (
        f"{next(iter(listing.events))} is not precise: a sample tends to land just after the "
        "instruction that took the time."
    )
    moved = []
    for row, before in found.items():
        place, earlier = tables.place_of(listing, [row]), tables.place_of(listing, before[-1:])
        if place and earlier and place != earlier:
            share, address = listing.counts.shares[row], listing.instructions[row].address
            moved.append(f"the {percent(share)} at {address:#x} ({place}) from {earlier}")
    if moved:
        sentence += f" These may have skidded from another line: {'; '.join(moved[:_MOST_SKIDS])}."
    return [sentence]


def notes(listing: Listing) -> list[str]:
    """Returns the notes on what a listing lacks, and on skid."""
    said = [f"No code: {listing.no_code}."] if listing.no_code else []
    said += [f"No lines: {listing.no_lines}."] if listing.no_lines else []
    said += listing.notes
    undecoded = sum(len(each.code) for each in listing.instructions if each.mnemonic == ".byte")
    if undecoded and listing.is_decoded:
        said.append(f"{counted(undecoded, 'byte')} could not be decoded.")
    sources = list(listing.sources.values())
    said += [source.note for source in sources if source.note and source.lines]
    missing = list(dict.fromkeys(s.note for s in sources if s.note and not s.lines))
    said += missing[:_MOST_FILES]
    if len(missing) > _MOST_FILES:
        said.append(f"No source for {counted(len(missing) - _MOST_FILES, 'more file')}.")
    if listing.events and listing.counts.has_callees:
        said.append(f"Each call has all the {next(iter(listing.events))} that arose under it.")
    elif listing.events and listing.origin.ran is None and not listing.counts.samples.any():
        said.append("No selected sample is in this function itself.")
    return said + _on_skid(listing)

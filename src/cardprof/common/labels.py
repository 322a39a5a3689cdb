"""The keys whose values are labels that the agent gives to processes.

A line in `LABEL_KEYS` makes a key a filter and a `--group-by` key in every table, export and front
end. Its values come from the `Label` records of raw.proto.
"""

from typing import NamedTuple

LabelValue = int | str | None  # None is for a process without that label.
_MOST_DIGITS = 18


class LabelKey(NamedTuple):
    help: str  # Of its filter.
    is_integer: bool = False

    def value_of(self, stored: str | None) -> LabelValue:
        """Returns a label's stored text as tables show it."""
        if not (stored and self.is_integer):
            return stored or None
        return int(stored) if stored.isdecimal() and len(stored) <= _MOST_DIGITS else None


RANK, CONTAINER, TRIAL = "rank", "container", "trial"
LABEL_KEYS = {
    RANK: LabelKey("Select the processes of this rank of a parallel job.", is_integer=True),
    CONTAINER: LabelKey("Select the processes of the container that has this name or short id."),
    TRIAL: LabelKey("Select the trial of a sweep that has this number.", is_integer=True),
}

"""Which labels, such as a rank, each process has. `Label` in raw.proto gives the rules."""

from collections import defaultdict
from functools import cached_property
from typing import TYPE_CHECKING

from cardprof.common.text import text
from cardprof.proto.raw_pb2 import Label

if TYPE_CHECKING:
    from cardprof.results.process_history import Image, ProcessHistory

_WHOLE_CARD = 0
_LONGEST_VALUE = 255
_LATEST_NS = 2**63 - 1
Labels = dict[str, str]


class ProcessLabels:
    """Takes a card's labels in any order. Ask only once the history has all its records."""

    def __init__(self, history: "ProcessHistory") -> None:
        self._history = history
        self._of_card: Labels = {}
        self._given: list[tuple[int, int, str, str]] = []
        self._known: dict[Image, Labels] = {}

    def add(self, label: Label) -> None:
        value = text(label.value[:_LONGEST_VALUE])
        if label.pid == _WHOLE_CARD:
            self._of_card[label.key] = value
        else:
            self._given.append((label.pid, label.time_ns, label.key, value))

    def at(self, pid: int, time_ns: int) -> Labels:
        return self.of(self._history.image_at(pid, time_ns))

    def of(self, image: "Image") -> Labels:
        """Returns an image's labels, with those that it inherited. Do not change them."""
        if not self._given:
            return _without_empty(self._of_card)
        heirs: list[Image] = []
        ancestor: Image | None = image
        while ancestor and ancestor not in self._known:
            heirs.append(ancestor)
            ancestor = self._history.predecessor(ancestor)
        labels = self._known[ancestor] if ancestor else _without_empty(self._of_card)
        for heir in reversed(heirs):
            if heir in self._by_image:
                labels = _without_empty(labels | self._by_image[heir])
            self._known[heir] = labels
        return labels

    def values(self) -> dict[str, list[str]]:
        """Returns, for each key, all the values that were given and not taken back."""
        found: dict[str, dict[str, None]] = defaultdict(dict)
        for labels in (self._of_card, *self._by_image.values()):
            for key, value in _without_empty(labels).items():
                found[key][value] = None
        return {key: list(values) for key, values in found.items()}

    def ends_ns(self, key: str) -> dict[str, int]:
        """Returns, for each value, when the first process that was given it ended, if it did."""
        ends: dict[str, int] = {}
        for image, labels in self._by_image.items():
            last = self._history.image_at(image.pid, _LATEST_NS)
            if (value := labels.get(key)) and (end_ns := self._history.end_ns(last)):
                ends.setdefault(value, end_ns)
        return ends

    @cached_property
    def _by_image(self) -> "dict[Image, Labels]":
        by_image: dict[Image, Labels] = defaultdict(dict)
        for pid, time_ns, key, value in self._given:
            by_image[self._history.image_at(pid, time_ns)][key] = value
        return dict(by_image)


def _without_empty(labels: Labels) -> Labels:
    return {key: value for key, value in labels.items() if value}

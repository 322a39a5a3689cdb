"""What a perf.data says about itself: events, machine and build ids."""

import struct
from dataclasses import dataclass, field

from cardprof.common import perf_abi
from cardprof.common.perf_abi import Attributes, EventType, Flag, Sample
from cardprof.common.text import text
from cardprof.proto.raw_pb2 import Event, Header

_BUILD_IDS, _HOSTNAME, _RELEASE, _VERSION, _ARCHITECTURE, _CPUS = range(2, 8)
_COMMAND, _EVENT_NAMES, _DIRECTORY_FORM, _CPU_CAPABILITIES, _PMU_CAPABILITIES = 11, 12, 24, 28, 31
_MISC_ID_HAS_SIZE = 1 << 15
_TRAILER = (Sample.TID, Sample.TIME, Sample.ID, Sample.STREAM_ID, Sample.CPU, Sample.IDENTIFIER)
_CLOCK_MONOTONIC = 1
_USUAL_MAX_STACK = 127
_MAX_DEFERRED_STACK = 510  # What fits in the page in which Linux collects a deferred chain.
_DEFER_CALLCHAIN = 1 << 38  # Among an event's flags.
_HAS_BRANCHES, _BRANCHES_ARE_CALLS = 1 << 11, 1 << 11  # In sample_type, in branch_sample_type.


@dataclass
class Metadata:
    """Collects a raw header and the build ids from a perf.data's events and features."""

    header: Header = field(default_factory=lambda: Header(target=Header.IMPORT, recorder="perf"))
    build_ids: dict[bytes, str] = field(default_factory=dict)
    is_directory_form: bool = False
    defers_chains: bool = False
    has_branch_stacks: bool = False  # As `--call-graph lbr` records them.
    branch_depth: int = 0  # How many branch records the CPU has. 0 if the file does not say.
    damaged_features: int = 0
    _types: dict[int, int] = field(default_factory=dict)  # Each event id's sample_type.
    _first: Attributes = field(default_factory=Attributes)

    def add_event(self, attributes: bytes, ids: bytes) -> None:
        """Takes a perf_event_attr, and the 64-bit ids that its samples carry."""
        parsed = Attributes.parse(attributes)
        numbers = struct.unpack_from(f"<{len(ids) // 8}Q", ids)
        if not self.header.events:
            self._first = parsed
            self.header.max_stack = parsed.max_stack or _USUAL_MAX_STACK
            self.header.foreign_clock = (
                not parsed.flags & Flag.USE_CLOCKID or parsed.clock != _CLOCK_MONOTONIC
            )
        if parsed.flags & _DEFER_CALLCHAIN:
            self.defers_chains, self.header.max_stack = True, _MAX_DEFERRED_STACK
        if parsed.sample_type & _HAS_BRANCHES and parsed.branch_sample_type & _BRANCHES_ARE_CALLS:
            self.has_branch_stacks = True
        self.header.events.append(
            Event(name=_plain_name(parsed), attributes=attributes, ids=numbers)
        )
        self._types.update(dict.fromkeys(numbers, parsed.sample_type))

    def name_event(self, event_id: int, name: bytes) -> None:
        for event in self.header.events:
            if event_id in event.ids:
                event.name = text(name.partition(b"\0")[0])

    def add_build_id(self, record: bytes) -> None:
        misc = struct.unpack_from("<H", record, 4)[0]
        size = min(record[32], 20) if misc & _MISC_ID_HAS_SIZE else 20
        self.build_ids[record[36:].partition(b"\0")[0]] = record[12 : 12 + size].hex()

    def add_feature(self, feature: int, data: bytes) -> None:
        """Takes a feature's section. A damaged one is counted, and the rest of it is skipped."""
        header = self.header
        try:
            if feature == _BUILD_IDS:
                at = 0
                while at < len(data) and (size := struct.unpack_from("<H", data, at + 6)[0]):
                    self.add_build_id(data[at : at + size])
                    at += size
            elif feature == _HOSTNAME:
                header.hostname = _string(data, 0)[0]
            elif feature == _RELEASE:
                header.linux_release = _string(data, 0)[0]
            elif feature == _VERSION:
                header.recorder = f"perf {text(_string(data, 0)[0])}".strip()
            elif feature == _ARCHITECTURE:
                header.architecture = text(_string(data, 0)[0])
            elif feature == _CPUS:
                header.cpus = struct.unpack_from("<II", data)[1]
            elif feature == _COMMAND:
                at = 4
                for _ in range(struct.unpack_from("<I", data)[0]):
                    word, at = _string(data, at)
                    header.command.append(word)
            elif feature == _EVENT_NAMES:
                self._read_event_names(data)
            elif feature == _CPU_CAPABILITIES:
                self._read_capabilities(data, 0)
            elif feature == _PMU_CAPABILITIES:
                at = 4
                for _ in range(struct.unpack_from("<I", data)[0]):
                    at = _string(data, self._read_capabilities(data, at))[1]  # The PMU's name.
            self.is_directory_form |= feature == _DIRECTORY_FORM
        except (struct.error, IndexError):
            self.damaged_features += 1

    def _read_event_names(self, data: bytes) -> None:
        count, attributes_size = struct.unpack_from("<II", data)
        at = 8
        for event in self.header.events[:count]:
            (id_count,) = struct.unpack_from("<I", data, at + attributes_size)
            name, at = _string(data, at + attributes_size + 4)
            event.name = text(name) or event.name
            at += 8 * id_count

    def _read_capabilities(self, data: bytes, at: int) -> int:
        """Reads one PMU's pairs of a name and a value, and returns the offset of what follows."""
        (count,), at = struct.unpack_from("<I", data, at), at + 4
        for _ in range(count):
            name, at = _string(data, at)
            value, at = _string(data, at)
            if name == b"branches" and value.isdigit() and len(value) < 5:
                self.branch_depth = min(self.branch_depth or int(value), int(value))
        return at

    def trailer(self, record: bytes) -> tuple[int, int]:
        """Returns the time and the event id at the end of a record. Each is 0 if it is absent."""
        if not self._first.flags & Flag.SAMPLE_ID_ALL:
            return 0, 0
        layout = self._first.sample_type
        if layout & Sample.IDENTIFIER:
            layout = self._types.get(int.from_bytes(record[-8:], "little"), layout)
        present = [flag for flag in _TRAILER if layout & flag]
        values = struct.unpack(f"<{len(present)}Q", record[len(record) - 8 * len(present) :])
        words = dict(zip(present, values, strict=True))
        return words.get(Sample.TIME, 0), words.get(Sample.IDENTIFIER) or words.get(Sample.ID, 0)


def _string(data: bytes, at: int) -> tuple[bytes, int]:
    """Returns a string that starts with its length, and the offset of what follows it."""
    (size,) = struct.unpack_from("<I", data, at)
    return data[at + 4 : at + 4 + size].partition(b"\0")[0], at + 4 + size


def _plain_name(attributes: Attributes) -> str:
    """Returns a name for an event, which serves unless the file gives a better one."""
    tables = {
        EventType.HARDWARE.value: perf_abi.HARDWARE_EVENTS,
        EventType.SOFTWARE.value: perf_abi.SOFTWARE_EVENTS,
    }
    names = tables.get(attributes.type, ())
    if attributes.config < len(names):
        return str(names[attributes.config])
    return f"type {attributes.type}, config {attributes.config:#x}"

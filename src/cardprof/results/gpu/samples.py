"""Turns the samples of GPUs' program counters into rows of the index."""

from collections.abc import Iterator
from itertools import chain

import numpy as np

from cardprof.common.text import counted
from cardprof.common.vendors import Vendor
from cardprof.results.decode.native import ROOT_NODE
from cardprof.results.gpu.commands import Commands
from cardprof.results.gpu.placing import has_one_stack, place
from cardprof.results.index.rows import Columns
from cardprof.results.index.summary import EventSummary, GpuSummary, Summary
from cardprof.results.trace.arrays import Array, groups, taken, translated
from cardprof.results.trace.context import Context
from cardprof.results.trace.gpu_log import SampledLog, reader
from cardprof.results.trace.log import LOST_NAME
from cardprof.results.trace.records import CHECKSUM_PREFIX, Fate, Purpose
from cardprof.results.trace.stacks import NO_STACK, Tree
from cardprof.results.trace.tables import Lists
from cardprof.symbols.model import CodeLoad, Explanation, Kind, Module, Way
from cardprof.symbols.naming.demangle import kernel_name

EVENT = "gpu-cycles"
NO_LAUNCH, PAUSED_LAUNCH = -1, -2
# Samples are placed in *batches* of whole reads, each among the commands around its own time.
_BATCH_ROWS = 1 << 17
_BATCH_NS = 4_000_000_000
_MARGIN_NS = 1_000_000_000
_MOST_STALLS = 255
_MOST_PERIOD_BITS = 31
_MOST_IN_A_READ = 1 << 32
_NO_LAUNCH = Explanation(
    NO_STACK,
    "no launch: none of this function was traced, so kernels call it, or its launches were lost",
    "let the compiler inline it, or see what `cardprof info` says of lost trace records",
)

NO_ADDRESS = "[no address]"
# Between a launch's stack and its samples, where other stacks launched the kernel at that time too.
BY_TIME = "[divided by time]"


class GpuSamples:
    def __init__(
        self, vendor: Vendor, summary: Summary, commands: Commands, lists: Lists, tree: Tree
    ) -> None:
        self._vendor = vendor
        self._summary, self._commands, self._lists, self._tree = summary, commands, lists, tree
        self._by_time = Module(Kind.MARK, BY_TIME.encode())
        why = Explanation(NO_ADDRESS, *reader(vendor).WITHOUT_ADDRESS)
        self._no_address = Module(Kind.MARK, NO_ADDRESS.encode(), why=why)
        self._modules: dict[tuple[str, bytes], Module] = {}
        self._pids = np.array([thread.pid for thread in lists.threads], np.int64)
        self._texts = {text: number for number, text in enumerate(lists.texts)}

    def rows(self, logs: list[SampledLog], gpu: GpuSummary) -> Iterator[Columns]:
        """Yields the rows in parts, and adds their event and notes to the summary.

        They have the columns `launch` and `caller` too, and the trace's numbers for threads.
        """
        logs = [log for log in logs if log.vendor is self._vendor]
        event = EventSummary(EVENT, is_time=False, frequency_hz=0, is_gpu=True)
        number, kept = len(self._summary.events), 0
        self._summary.events.append(event)
        for log in logs:
            bits = int(log.tallies["detail"].max(initial=0))
            event.period = period = 1 << min(max(bits, 0), _MOST_PERIOD_BITS)
            for part in chain(self._with_address(log), self._without_address(log)):
                counts = part["count"]
                kept += int(counts.sum())
                yield part | {"period": counts * period, "event": np.full(len(counts), number)}
        amounts = np.concatenate([np.zeros((0, 2), np.int64), *map(_amounts, logs)])
        gpu.taken, gpu.dropped, gpu.without_address, overflows = (
            max(int(amounts[amounts[:, 0] == fate, 1].sum()), 0)
            for fate in (Fate.TAKEN, Fate.DROPPED, Fate.WITHOUT_ADDRESS, Fate.OVERFLOWED)
        )
        event.lost_at_least = max(gpu.taken - kept, 0)
        if not overflows and all(log.is_whole for log in logs):
            event.lost = event.lost_at_least
        self._summary.notes += _notes(self._vendor, logs, gpu, event, overflows)

    def _around(self, context: Context, read_ns: Array) -> Columns:
        """Returns the commands of a process that these reads may have sampled."""
        commands = self._commands.between(
            int(read_ns.min()) - _MARGIN_NS, int(read_ns.max()) + _MARGIN_NS
        )
        return taken(commands, self._pids[commands["thread"]] == context.log.totals.pid)

    def _with_address(self, log: SampledLog) -> Iterator[Columns]:
        placed: dict[int, int] = {}  # By function and device: its last read in earlier batches.
        for rows, goes_on in _batches(log.samples["read"]):
            samples, devices = log.samples[rows], log.devices[rows]
            parts = list(self._parts(log.context, samples, devices, placed, goes_on))
            yield {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}

    def _parts(
        self,
        context: Context,
        samples: Array,
        devices: Array,
        placed: dict[int, int],
        goes_on: bool,
    ) -> Iterator[Columns]:
        reads = samples["read"] - context.start_ns
        commands = self._around(context, reads)
        stalls = translated(samples["stall"], lambda n: self._stall(context.log.text(n, LOST_NAME)))
        locations = self._locations(context, samples)
        # Functions that share a name share their launches too.
        keys = samples["function"].astype(np.int64) << 32 | devices
        for group in groups(keys):
            key, read_ns = int(keys[group[0]]), reads[group]
            counts = samples["count"][group].astype(np.int64)
            function, device = int(samples["function"][group[0]]), devices[group[0]]
            launches = self._launches(context, commands, function, device)
            if len(launches):
                spans = [commands[edge][launches] for edge in ("start", "end")]
                nodes = commands["node"][launches]
                since_ns, placed[key] = placed.get(key), int(read_ns.max())
                rows, counts, chosen, times = place(
                    read_ns, counts, spans[0], spans[1], nodes, since_ns, goes_on
                )
                sources, launch = group[rows], commands["kept_as"][launches[chosen]]
                launch[launch < 0] = PAUSED_LAUNCH
                threads = commands["thread"][launches[chosen]]
                is_certain = has_one_stack(read_ns[rows], chosen, spans[0], spans[1], nodes)
                callers = self._callers(nodes[chosen], is_certain)
            else:  # A function that kernels call, or a kernel whose launches were lost.
                sources, times, launch = group, read_ns, np.full(len(group), NO_LAUNCH)
                threads = np.full(len(group), context.thread(context.log.totals.pid))
                callers = np.full(len(group), self._tree.marked(_NO_LAUNCH))
            yield {
                "time": times + context.start_ns,
                "count": counts,
                "location": locations[sources],
                "stall": stalls[sources].astype(np.uint8),
                "thread": threads.astype(np.uint32),
                "launch": launch.astype(np.int32),
                "caller": callers.astype(np.uint32),
            }

    def _callers(self, nodes: Array, is_certain: Array) -> Array:
        """Returns the nodes that samples continue, given the stacks of their launches."""
        if is_certain.all():
            return nodes
        distinct, places = np.unique(nodes[~is_certain], return_inverse=True)
        marks = np.full(len(distinct), self._tree.locate(self._by_time, 0))
        nodes[~is_certain] = self._tree.extend(distinct, marks, np.arange(len(marks) + 1))[places]
        return nodes

    def _without_address(self, log: SampledLog) -> Iterator[Columns]:
        """Yields the samples that the GPU only counted, spread over the process's commands."""
        tallies, context, since_ns = log.tallies, log.context, None
        is_counted = (tallies["value"] > 0) & (tallies["value"] < _MOST_IN_A_READ)
        tallies = tallies[(tallies["type"] == Fate.WITHOUT_ADDRESS) & is_counted]
        for rows, goes_on in _batches(tallies["time"]):
            times, counts = tallies["time"][rows], tallies["value"][rows]
            threads = np.full(len(times), context.thread(context.log.totals.pid))
            commands = self._around(context, times)
            if len(work := np.argsort(commands["start"], kind="stable")):
                starts, ends, kinds = (commands[name][work] for name in ("start", "end", "thread"))
                _, counts, chosen, times = place(
                    times, counts, starts, ends, kinds, since_ns, goes_on
                )
                threads = kinds[chosen]
            since_ns = int(tallies["time"][rows].max())
            yield {
                "time": times + context.start_ns,
                "count": counts,
                "location": np.full(len(times), self._tree.locate(self._no_address, 0), np.uint32),
                "stall": np.zeros(len(times), np.uint8),
                "thread": threads.astype(np.uint32),
                "launch": np.full(len(times), NO_LAUNCH, np.int32),
                "caller": np.full(len(times), ROOT_NODE, np.uint32),
            }

    def _stall(self, name: str) -> int:
        stalls = self._summary.stalls
        if name not in stalls and len(stalls) < _MOST_STALLS:
            stalls.append(name)
        return stalls.index(name) + 1 if name in stalls else 0

    def _locations(self, context: Context, samples: Array) -> Array:
        locations = np.zeros(len(samples), np.uint32)
        for group in groups(
            samples["binary"].astype(np.uint64) << np.uint64(32) | samples["function"]
        ):
            module = self._module(context, *samples[group[0]][["binary", "function"]].tolist())
            offsets, numbers = np.unique(samples["offset"][group], return_inverse=True)
            distinct = np.array([self._tree.locate(module, offset) for offset in offsets.tolist()])
            locations[group] = distinct[numbers]
        return locations

    def _module(self, context: Context, binary: int, function: int) -> Module:
        log = context.log
        is_left_out = (log.content(binary) or b"").startswith(CHECKSUM_PREFIX.encode())
        identity, name = key = (
            log.text(binary) if is_left_out else log.file(binary),
            log.content(function) or b"",
        )
        if key not in self._modules:
            load = CodeLoad(Way.GPU, 0, name, object_identity=identity, vendor=self._vendor.name)
            self._modules[key] = Module(Kind.JIT, load=load)
        return self._modules[key]

    def _launches(self, context: Context, commands: Columns, function: int, device: int) -> Array:
        """Returns the function's rows among the commands, in order of start."""
        name = self._texts.get(kernel_name(context.log.content(function) or b""), 0)
        kernels = np.searchsorted(commands["purpose"], np.uint8(Purpose.KERNEL), "right")
        names = commands["name"][:kernels]
        rows = np.arange(*np.searchsorted(names, np.array([name, name + 1], names.dtype)))
        rows = rows[commands["device"][rows] == device]
        return np.take(rows, np.argsort(commands["start"][rows], kind="stable"))


def _batches(read_ns: Array) -> Iterator[tuple[Array, bool]]:
    """Yields the rows of each batch, and whether another follows."""
    first = 0
    while first < len(read_ns):
        end = min(first + _BATCH_ROWS, len(read_ns))
        while end < len(read_ns) and read_ns[end] == read_ns[end - 1]:
            end += 1
        reads = read_ns[first:end]
        batches = list(groups((reads - reads.min()) // _BATCH_NS))
        for rows in batches:
            yield first + rows, end < len(read_ns) or rows is not batches[-1]
        first = end


def _amounts(log: SampledLog) -> Array:
    return np.stack([log.tallies["type"], log.tallies["value"]], axis=1)


def _notes(
    vendor: Vendor, logs: list[SampledLog], gpu: GpuSummary, event: EventSummary, overflows: int
) -> Iterator[str]:
    if not logs:
        yield (
            f"No {vendor.api_title} context was sampled. OpenCL's kernels cannot be; try "
            "gpu-counters for those."
        )
    causes = {
        "were dropped by the GPU, which a longer --gpu-interval avoids": gpu.dropped,
        "found no room on their way": event.lost_at_least - gpu.dropped,
    }
    if listed := [f"{count:,} {cause}" for cause, count in causes.items() if count > 0]:
        yield f"Of {counted(gpu.taken, 'sample')} that the GPU took, {'; '.join(listed)}."
    if overflows:
        yield "The GPU's buffer overflowed, losing uncounted samples. Use a longer --gpu-interval."
    for log in logs:
        fates = log.tallies["type"]
        if (fates == Fate.BEGAN).sum() > (fates == Fate.ENDED).sum():
            yield (
                f"Process {log.context.log.totals.pid} crashed, was killed or skipped its exit "
                "handlers, so the GPU samples of about its last 0.2 s are missing."
            )

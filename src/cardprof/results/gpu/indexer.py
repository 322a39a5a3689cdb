"""Adds what was sampled on GPUs to one card's index. `store` reads it again."""

from collections.abc import Iterable
from functools import cache
from pathlib import Path
from tempfile import TemporaryFile

import numpy as np

from cardprof.common import vendors
from cardprof.common.gpu_analyses import GPU_ANALYSES, MAX_METRICS
from cardprof.proto.raw_pb2 import GpuReadings, GpuSampling
from cardprof.results import pauses
from cardprof.results.gpu import store
from cardprof.results.gpu.commands import Commands
from cardprof.results.gpu.samples import NO_LAUNCH, GpuSamples
from cardprof.results.index.rows import RowWriter
from cardprof.results.index.summary import GpuDevice, GpuSummary, Summary
from cardprof.results.trace.arrays import taken, translated, within
from cardprof.results.trace.indexer import TraceIndexer
from cardprof.results.trace.records import Purpose
from cardprof.results.trace.stacks import Tree
from cardprof.results.trace.tables import Columns, Lists
from cardprof.results.waits.intervals import Intervals, made_disjoint, overlaps

_MOST_DEVICES = 256
_MOST_PIDS = 4096
_LIMITS = ("threads", "blocks", "registers", "shared_bytes")
_LONGEST_NS = 1 << 50


class GpuIndexer:
    def __init__(self, folder: Path, summary: Summary) -> None:
        self._folder, self._summary = folder / store.FOLDER, summary
        self._trace_folder = folder / "trace"
        self._kind: int = GpuSampling.NONE
        self._vendor: vendors.Vendor | None = None
        self._damaged = 0
        self._chosen: list[str] = []  # The names after --kernel.
        self._latest_ns: dict[int, int] = {}  # By device.

    def start(self, sampling: GpuSampling) -> None:
        names = {kind: name for name, kind in GPU_ANALYSES.items()}
        if sampling.kind not in names:
            return
        if not (vendor := vendors.named(sampling.vendor)):
            self._summary.notes.append(
                f"The GPU's data is left out, because its vendor is {sampling.vendor!r}, which "
                "this cardprof does not know. Upgrade it."
            )
            return
        self._kind, self._vendor = sampling.kind, vendor
        self._folder.mkdir()
        devices = [
            GpuDevice(
                device.uuid,
                device.name,
                device.multiprocessors,
                {metric.name: metric.unit for metric in device.metrics[: 2 * MAX_METRICS]},
                limits=dict(device.limits) if all(device.limits.get(n) for n in _LIMITS) else {},
            )
            for device in sampling.devices[:_MOST_DEVICES]
        ]
        self._summary.gpu = GpuSummary(
            names[sampling.kind], sampling.interval_ns, devices, vendor=vendor.name
        )
        if sampling.kind == GpuSampling.KERNELS:
            self._summary.gpu.asked = list(sampling.metrics[:MAX_METRICS])
            self._summary.gpu.set_count, self._chosen = len(sampling.sets), list(sampling.kernels)
        for number in range(len(devices)):
            store.readings_path(self._folder, number).touch()

    def add(self, part: GpuReadings) -> None:
        gpu = self._summary.gpu
        if not gpu or part.device >= len(gpu.devices):
            return
        device = gpu.devices[part.device]
        device.pids = sorted({*device.pids, *part.pids})[:_MOST_PIDS]
        layout = store.layout(device)
        readings = np.frombuffer(part.data, layout, len(part.data) // layout.itemsize).copy()
        for edge in ("start", "end"):
            readings[edge] -= self._summary.start_ns % (1 << 62)
        # Each batch is put on the card's clock by itself, so neighbours may overlap a little.
        ends = np.where(np.abs(readings["end"]) < _LONGEST_NS, readings["end"], 0)
        latest = np.maximum.accumulate(np.append(self._latest_ns.get(part.device, 0), ends))
        self._latest_ns[part.device] = int(latest[-1])
        is_early = (ends <= 0) & (readings["start"] < 0) & (readings["start"] > -_LONGEST_NS)
        readings["start"] = np.maximum(readings["start"], latest[:-1])
        is_sound = (ends > readings["start"]) & np.isfinite(readings["values"]).all(axis=1)
        self._damaged += int((~is_sound & ~is_early).sum())
        with open(store.readings_path(self._folder, part.device), "ab") as file:
            file.write(readings[is_sound].tobytes())

    def finish(self, trace: TraceIndexer, tree: Tree, writer: RowWriter) -> None:
        """Adds the samples and the notes. The trace must be finished, since it has the launches."""
        summary = self._summary
        if not (summary.gpu and self._vendor):
            return
        summary.malformed += self._damaged
        if self._kind == GpuSampling.KERNELS:
            if self._chosen and not summary.trace_failure:
                summary.notes += self._on_choice(trace)
            return
        if self._kind == GpuSampling.COUNTERS:
            summary.notes += filter(None, map(self._on_gaps, range(len(summary.gpu.devices))))
            for number in range(len(summary.gpu.devices)) if summary.paused else ():
                self._leave_out_pauses(number, trace.tables.table("commands"))
            return
        commands = Commands(self._trace_folder if summary.has_trace else None)
        samples = GpuSamples(self._vendor, summary, commands, trace.lists, tree)
        self._write(samples.rows(trace.sampled, summary.gpu), trace.lists, writer)

    def _write(self, parts: Iterable[Columns], lists: Lists, writer: RowWriter) -> None:
        """Writes the rows of samples, and their launches in the order that the rows will have."""
        summary, path = self._summary, self._folder / store.LAUNCHES

        @cache
        def thread_number(in_trace: int) -> int:
            summary.threads.append(lists.threads[in_trace])
            return len(summary.threads) - 1

        with path.open("wb") as launches, TemporaryFile(dir=self._folder) as all_times:
            for rows in parts:
                # A sample counts if its launch does, even if that ran on into a pause.
                times = rows["time"] - summary.start_ns
                is_timely = ~within(summary.paused, times) & (times >= 0)
                rows = taken(
                    rows, np.where(rows["launch"] == NO_LAUNCH, is_timely, rows["launch"] >= 0)
                )
                launches.write(rows.pop("launch").data)
                all_times.write(rows["time"].astype(np.int64).data)
                if len(rows["time"]):
                    writer.add_stackless(
                        rows | {"thread": translated(rows["thread"], thread_number)}
                    )
            all_times.seek(0)
            order = np.argsort(np.fromfile(all_times, np.int64), kind="stable")
        path.write_bytes(np.fromfile(path, np.int32)[order].data)

    def _on_choice(self, trace: TraceIndexer) -> list[str]:
        """Returns a note if --kernel matched nothing. A vendor's first reason says that."""
        assert self._vendor
        not_chosen = next(iter(self._vendor.metrics.of_kernels.reasons))
        tables = trace.tables.sums("commands"), trace.tables.table("paused_commands")
        kernels = [table["name"][table["purpose"] == Purpose.KERNEL] for table in tables]
        names = np.unique(np.concatenate(kernels)).tolist()
        if any(trace.lists.left_alone.get(n) != not_chosen for n in names):
            return []
        return [
            f"No kernel matches --kernel {' or '.join(self._chosen)}, so none was measured. "
            "`cardprof kernels` lists their names."
        ]

    def _leave_out_pauses(self, number: int, commands: Columns) -> None:
        """Drops the readings that lie in a pause, unless a command of the result ran in them."""
        assert self._summary.gpu
        readings = np.array(store.read(self._folder, number, self._summary.gpu.devices[number]))
        recorded = pauses.as_arrays(
            pauses.between(self._summary.paused, 0, self._summary.duration_ns)
        )
        edges = zip(recorded, (commands["start"], commands["end"]), strict=True)
        wanted, _ = made_disjoint(Intervals(*map(np.concatenate, edges)))
        kept = np.unique(overlaps(Intervals(readings["start"], readings["end"]), wanted)[1])
        store.readings_path(self._folder, number).write_bytes(readings[kept].tobytes())

    def _on_gaps(self, number: int) -> str:
        assert self._summary.gpu
        device, interval_ns = self._summary.gpu.devices[number], self._summary.gpu.interval_ns
        readings = store.read(self._folder, number, device)
        if not len(readings):
            return f"{device.name}'s counters have no readings."
        gaps = readings["start"][1:] - readings["end"][:-1]
        off_starts, _ = pauses.as_arrays(self._summary.off)
        parts = np.searchsorted(off_starts, readings["end"])
        is_after_off = within(self._summary.off, readings["end"][:-1]) | (np.diff(parts) > 0)
        gaps = gaps[~is_after_off & (readings["end"][:-1] < self._summary.duration_ns)]
        if not (missed_ns := int(gaps[gaps > interval_ns / 2].sum())):
            return ""
        return (
            f"{device.name}'s counters have gaps of {missed_ns / 1e9:.3f} s in all, where the "
            "agent fell behind. A longer --gpu-interval avoids that."
        )

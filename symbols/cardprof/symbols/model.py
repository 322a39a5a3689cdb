"""The types that the index, the search and the names share."""

import enum
from typing import NewType

from msgspec import Struct, field

from cardprof.common.perf_abi import DELETED
from cardprof.common.text import text

LinkAddress = NewType("LinkAddress", int)  # In an ELF file's symbols and DWARF.
FileOffset = NewType("FileOffset", int)


class Way(enum.Enum):
    """How run-time code was announced."""

    ITT = "ITT"
    IJIT = "iJIT"
    JITDUMP = "jitdump"
    PERF_MAP = "perf map"
    GDB = "GDB's JIT interface"
    JVMTI = "JVMTI"
    LAUNCH = "the OpenCL layer"  # It tells only when a kernel ran, and not where its code was.
    GPU = "the GPU's driver"


class CodeLoad(Struct, eq=False, omit_defaults=True):
    """One announced piece of code: a single method, one section of an ELF object, or one
    function of a GPU's binary.
    """

    way: Way
    size: int
    name: bytes = b""
    code: bytes = b""
    lines: list[tuple[int, bytes, int]] = []  # From this offset on: this file and line.
    eh_frame: bytes = b""
    object_identity: str = ""
    section: int = 0
    is_any_kernel: bool = False  # Its symbols are the same for every kernel, as llvmpipe's are.
    vendor: str = ""  # Of the GPU, if the way is that.
    jitdump_lines: bytes = b""  # In place of `lines`: the byte order as < or >, and the record.
    line_shift: int = 0  # What the writer added to each address in `jitdump_lines`.
    # In an index, `code` and `jitdump_lines` are in the code store: at this offset, of these sizes.
    stored_at: tuple[int, int, int] | None = None


class ProcessFacts(Struct):
    """What explains why a process's run-time code has no name."""

    pid: int = 0
    was_injected: bool = False
    collector_loaded: bool = False
    ways: set[Way] = field(default_factory=set)  # Those in which it announced anything.
    runtimes: set[str] = field(default_factory=set)
    problems: list[str] = []


class Kind(enum.Enum):
    """What a module is, and so what its locations' offsets count from."""

    CUT = "cut"  # Not code: it stands for the missing callers of a stack.
    # Nor are these two. Each has one location, and its path is the name of its frame.
    COMMAND = "command"  # A kernel or a transfer, as a device ran it.
    MARK = "mark"  # It says what a stack did or lacks, such as "[no launch stack]".
    FILE = "file"  # From the start of the file.
    JIT = "jit"  # From the start of the code load.
    PYTHON = "python"  # One code object of CPython's. An offset is a line of its file, or 0.
    LINUX = "linux"  # From Module.start, as for the next.
    LINUX_MODULE = "linux module"
    # For the rest the offset is the address itself.
    UNANNOUNCED = "unannounced"
    AMBIGUOUS = "ambiguous"
    REPLACED = "replaced"
    UNMAPPED = "unmapped"
    OTHER_LINUX = "other linux"
    GUEST = "guest"


DYNAMIC = "[Dynamic]"
CUT_STACK = "[cut stack]"
DEVICE = "[device]"
GPU_CODE = "some GPU code"  # Stands for a module among those without lines.
# How the problem of a module starts that has its lines, but not its inlined frames.
NO_SPLIT_UNIT = "no .dwo or .dwp file of this build was found for"
_FIXED_NAMES = {
    Kind.CUT: CUT_STACK,
    Kind.COMMAND: DEVICE,
    Kind.JIT: DYNAMIC,
    Kind.UNANNOUNCED: DYNAMIC,
    Kind.AMBIGUOUS: DYNAMIC,
    Kind.REPLACED: "[replaced]",
    Kind.UNMAPPED: "[unmapped]",
    Kind.OTHER_LINUX: "[linux]",
    Kind.GUEST: "[guest]",
}


class Module(Struct, eq=False, omit_defaults=True):
    """One build of a binary, one code load, or the addresses that lack a file for one reason."""

    kind: Kind
    path: bytes = b""
    identity: str = ""
    is_dynamic: bool = False  # For a FILE: the program made it at run time.
    file_size: int = 0
    problem: str = ""  # Why the card could not identify or read the file.
    # Where it was first mapped.
    start: int = 0
    size: int = 0
    mapped: set[tuple[int, int]] = field(default_factory=set)  # A FILE's offsets and sizes.
    # For LINUX: a symbol and its address when it ran, which show how far KASLR moved the image.
    anchor: str = ""
    anchor_address: int = 0
    range_starts: set[int] = field(default_factory=set)  # For AMBIGUOUS: each gets one row.
    load: CodeLoad | None = None
    process: ProcessFacts | None = None
    is_kernel: bool = False  # For a COMMAND: it is no transfer.
    where: str = ""  # For a COMMAND or PYTHON: which of those of its name it is.
    function: str = ""  # For PYTHON: the qualified name. `path` is the source file.
    why: "Explanation | None" = None  # For a MARK that stands for something unknown.

    @property
    def key(self) -> bytes:
        """What the module is known by in every index of a result. Results store it.

        It is empty for a JIT's code, whose name and lines come with its announcement.
        """
        if self.load and self.load.way == Way.GPU:
            return f"gpu\0{self.load.object_identity}\0".encode() + self.load.name
        if self.kind in (Kind.CUT, Kind.COMMAND, Kind.MARK, Kind.JIT, Kind.PYTHON):
            return b""
        start = self.start if self.kind in (Kind.LINUX, Kind.LINUX_MODULE) else 0
        return f"{self.kind.value}\0{self.identity}\0{start:x}\0".encode() + self.path

    @property
    def file_name(self) -> bytes:
        return self.path.removesuffix(DELETED).rpartition(b"/")[2]

    @property
    def name(self) -> str:
        if self.kind == Kind.MARK:
            return text(self.path)
        if self.kind == Kind.PYTHON and self.file_name in (b"__init__.py", b"__main__.py"):
            return text(b"/".join(self.path.split(b"/")[-2:]))
        return DYNAMIC if self.is_dynamic else _FIXED_NAMES.get(self.kind) or text(self.file_name)


class Rank(enum.IntEnum):
    """How good a module's symbols are. Results store these numbers."""

    EXPORTED = 0
    MINI_DEBUG_INFO = 1
    FULL = 2
    WITH_DWARF = 3  # It tells folded functions apart, and gives OpenMP regions their lines.


class Attempt(Struct, frozen=True):
    """One file that the search looked at."""

    path: str
    verdict: str
    rejected: bool = False


class Explanation(Struct, frozen=True):
    """Why some code has no name. `reason` starts with a fixed phrase and a colon."""

    module: str
    reason: str
    fix: str
    tried: tuple[Attempt, ...] = ()


class Function(Struct, frozen=True, array_like=True, gc=False):
    """What a location is shown as.

    Results store this and SourceFrame by position, so new fields go last, with defaults.
    """

    name: str  # MODULE+0xOFFSET if it is unnamed, and the offset is known.
    module: str
    # Tells apart two functions of one name in one module, or says whose code a folded one
    # shares. Empty for most.
    where: str = ""
    is_kernel: bool = False
    explanation: int = -1  # If it is unnamed: an index into the explanations.
    is_spinning: bool = False  # A runtime waits in it, and keeps its CPU busy meanwhile.


class SourceFrame(Struct, frozen=True, array_like=True):
    """A line of source, and the function, perhaps an inlined one, that it is in."""

    function: str
    file: str
    line: int

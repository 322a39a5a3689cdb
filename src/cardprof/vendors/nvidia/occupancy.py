"""Works out how many of an SM's warps a kernel can fill, and what keeps it from more."""

from collections.abc import Mapping

_WARP = 32
_REGISTER_UNIT, _SHARED_UNIT = 256, 128  # A warp gets registers, and a block bytes, in these.
_PARTITIONS = 4  # Each has a quarter of the registers, and a warp lives in one.


def theoretical(
    threads: int, registers: int, shared_bytes: int, limits: Mapping[str, int]
) -> tuple[float, str | None]:
    """Returns the share, and its limit or None. `limits` are the device's, for one SM."""
    warps, most_warps = -(-max(threads, 1) // _WARP), max(limits["threads"] // _WARP, 1)
    of_warp = _rounded_up(registers * _WARP, _REGISTER_UNIT)
    of_block = _rounded_up(shared_bytes + limits.get("reserved_shared_bytes", 0), _SHARED_UNIT)
    blocks = {
        "block size": min(most_warps // warps, limits["blocks"]),
        "registers": limits["registers"] // _PARTITIONS // of_warp * _PARTITIONS // warps,
        "shared memory": limits["shared_bytes"] // of_block,
    }
    limit = min(blocks, key=blocks.__getitem__)
    share = max(blocks[limit], 1) * warps / most_warps
    return share, limit if share < 1 else None


def _rounded_up(count: int, unit: int) -> int:
    return -(-max(count, 1) // unit) * unit

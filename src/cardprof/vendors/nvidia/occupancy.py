"""Works out how many of an SM's warps a kernel can fill, and what keeps it from more."""

from collections.abc import Mapping

_WARP = 32
_REGISTER_UNIT, _SHARED_UNIT = 256, 128  # A warp gets registers, and a block bytes, in these.
_PARTITIONS = 4  # Each has a quarter of the registers, and a warp lives in one.
_LARGEST_BLOCK = 1024
# By a chip's number: an SM's threads, blocks and kilobytes of shared memory.
_CHIPS = {70: (2048, 32, 96), 72: (2048, 32, 96), 75: (1024, 16, 64), 80: (2048, 32, 164)}
_CHIPS |= {86: (1536, 16, 100), 87: (1536, 16, 164), 89: (1536, 24, 100), 90: (2048, 32, 228)}
_CHIPS |= {100: (2048, 32, 228), 120: (1536, 24, 100)}


def limits_of(chip: str) -> dict[str, int] | None:
    """Returns the documented limits of one SM of a chip such as `sm_90`."""
    if (number := int(chip.removeprefix("sm_").rstrip("af"))) not in _CHIPS:
        return None
    threads, blocks, kilobytes = _CHIPS[number]
    limits = {"threads": threads, "blocks": blocks, "shared_bytes": kilobytes << 10}
    return limits | {"registers": 65536, "reserved_shared_bytes": 1024 if number >= 80 else 0}


def fits(threads: int, registers: int, shared_bytes: int, limits: Mapping[str, int]) -> bool:
    """Returns whether such a block can be launched at all."""
    return threads <= _LARGEST_BLOCK and all(
        _blocks(threads, registers, shared_bytes, limits).values()
    )


def theoretical(
    threads: int, registers: int, shared_bytes: int, limits: Mapping[str, int]
) -> tuple[float, str | None]:
    """Returns the share, and its limit or None. `limits` are the device's, for one SM."""
    blocks = _blocks(threads, registers, shared_bytes, limits)
    limit = min(blocks, key=blocks.__getitem__)
    share = max(blocks[limit], 1) * _warps(threads) / _warps(limits["threads"])
    return share, limit if share < 1 else None


def _warps(threads: int) -> int:
    return -(-max(threads, 1) // _WARP)


def _blocks(
    threads: int, registers: int, shared_bytes: int, limits: Mapping[str, int]
) -> dict[str, int]:
    """Returns how many blocks each resource of an SM has room for."""
    warps, most_warps = _warps(threads), _warps(limits["threads"])
    of_warp = _rounded_up(registers * _WARP, _REGISTER_UNIT)
    of_block = _rounded_up(shared_bytes + limits.get("reserved_shared_bytes", 0), _SHARED_UNIT)
    return {
        "block size": min(most_warps // warps, limits["blocks"]),
        "registers": limits["registers"] // _PARTITIONS // of_warp * _PARTITIONS // warps,
        "shared memory": limits["shared_bytes"] // of_block,
    }


def _rounded_up(count: int, unit: int) -> int:
    return -(-max(count, 1) // unit) * unit

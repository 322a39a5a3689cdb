"""Seeded damage to files that were sound."""

import random

_TELLING_WORDS = (0, 1, 8, 0x7F, 0xFF, 0xFFFF, 2**31, 2**32 - 1, 2**63, 2**64 - 1)


def damaged(data, seed, spots=()):
    """Cuts it short, or overwrites a few places. Most lie in the (start, size) spots."""
    chance, data = random.Random(seed), bytearray(data)
    if chance.random() < 0.15:
        return bytes(data[: chance.randrange(len(data))])
    for _ in range(chance.choice((1, 2, 8, 40))):
        start, size = chance.choice(spots) if spots and chance.random() < 0.7 else (0, len(data))
        width = chance.choice((1, 2, 4, 8))
        at = (start + chance.randrange(max(size, 1))) // width * width
        word = chance.choice(_TELLING_WORDS) if chance.random() < 0.5 else chance.getrandbits(64)
        data[at : at + width] = word.to_bytes(8, "little")[:width]
    return bytes(data)

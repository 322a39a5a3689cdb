"""Where in the user's code some samples, commands or calls came from."""

from collections import defaultdict
from pathlib import PurePath

import numpy as np

from cardprof.analysis.advice.finding import Place
from cardprof.analysis.advice.profile import Profile
from cardprof.analysis.advice.sampled import Sampled
from cardprof.analysis.select.user_frames import UserFrame, user_frames
from cardprof.results.trace.arrays import Array
from cardprof.symbols.model import Function

_LEAST_SHARE = 0.01  # It is so small because a runtime's many workers have no frame of the user's.
MUCH = 0.25  # Of a finding's weight. A function with less does not give the finding its name.


def ranked_frames(profile: Profile, nodes: Array, weights: Array) -> list[tuple[UserFrame, float]]:
    """Returns the user's frames of these stacks with their weights, the heaviest first."""
    numbers, frames = user_frames(profile.card, nodes, reads_lines=not profile.is_quick)
    sums = np.bincount(numbers, weights, len(frames)).tolist()
    pairs = [(frame, weight) for frame, weight in zip(frames, sums, strict=True) if frame]
    return sorted(pairs, key=lambda pair: -pair[1])


def heaviest_frame(profile: Profile, nodes: Array, weights: Array) -> UserFrame | None:
    """Returns the heaviest of the user's frames, unless it has too little to stand for the rest."""
    least = _LEAST_SHARE * float(weights.sum())
    ranked = ranked_frames(profile, nodes, weights)
    return next((frame for frame, weight in ranked if weight >= least), None)


def chief_frame(profile: Profile, nodes: Array, weights: Array) -> tuple[UserFrame | None, float]:
    """Returns the heaviest line of the user's function that has much of the weight, if one does.

    It also returns that function's share.
    """
    ranked, whole = ranked_frames(profile, nodes, weights), float(weights.sum()) or 1
    shares: dict[Function, float] = defaultdict(float)
    for frame, weight in ranked:
        shares[frame.function] += weight / whole
    chief = max((frame for frame, _ in ranked), key=lambda f: shares[f.function], default=None)
    return (
        (chief, shares[chief.function]) if chief and shares[chief.function] >= MUCH else (None, 0)
    )


def chief_function(
    profile: Profile, samples: Sampled, functions: Array, rows: Array
) -> tuple[str | None, float, Place]:
    """Returns what accounts for much of these samples, its share of them, and the user's line.

    That is one of `functions`, or else a function of the user's above them, or else nothing.
    """
    nodes, weights = samples.nodes[rows], samples.shares[rows]
    top, weight = samples.ranked(functions, rows)[0]
    if (share := weight / float(weights.sum())) >= MUCH:
        return top.name, share, place_of(heaviest_frame(profile, nodes, weights))
    frame, share = chief_frame(profile, nodes, weights)
    return function_of(frame), share, place_of(frame)


def place_of(frame: UserFrame | None) -> Place:
    return Place(frame.source.file, frame.source.line) if frame and frame.source.line else Place()


def function_of(frame: UserFrame | None) -> str | None:
    return frame.function.name if frame else None


def spelt(frame: UserFrame, is_whole_function: bool = False) -> str:
    """Returns a frame as a sentence names it, such as `step (train.py:12)`.

    If the sentence is about the whole function, the line is only the one with the most time.
    """
    lead = "chiefly " if is_whole_function else ""
    place = f" ({lead}{PurePath(frame.source.file).name}:{frame.source.line})"
    return frame.function.name + (place if frame.source.line else "")

"""The rules of `cardprof advise` for NVIDIA's GPUs. `analysis.advice.rules` says what a rule is."""

ISSUED = "selected"  # The "reason" of a warp that did not stall.

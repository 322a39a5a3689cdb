"""An analysis file that needs no hardware counters."""

FAULTS = """\
name: faults
events:
  time: cpu-clock
  faults: [no-such-event, page-faults/period=1/]
  large: major-faults
  odd: no-such-event
counts:
  all_faults: minor-faults
metrics:
  ns_a_fault:
    formula: time / faults
    min_samples: 100000
  thousands:
    title: Thousands
    formula: faults / 1000
    poor_above: 10
  majors: large / faults
  oddities: odd / faults
  seen:
    formula: faults / all_faults
    unit: share
"""

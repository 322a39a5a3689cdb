"""Finds, tries and opens Linux's perf events, and gives access to their rings.

A *PMU* is a unit, of hardware or of Linux, that counts events. An *uncore* PMU belongs to no core,
and so to no process. An event is *sampled* if it writes records, and *counted* if only its total is
read. An *encoding* is the numbers by which Linux knows an event, and a *choice* is an event with
all its attributes, ready to open. A *ring* is one CPU's buffer of records. The *side band* is the
records of mappings, forks, execs and exits. The *filter* is C code that empties the rings of
samples, and keeps of each copied stack only a *sparse stack*: the words that unwinding can need.
"""

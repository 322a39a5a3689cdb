"""Turns raw samples into locations and stacks.

- A *location* is a module and an offset in it.
- An *address space* belongs to one image of a process (see `process_history`). Linux has one too.
- The *owner* of an address is the module that holds it at the time of a sample.
- A *code load* is one piece of code that a runtime has announced. It is *rough* if only a window
  of time is known in which it appeared.
- A *region* is a range of addresses with one owner. The decoder, which is in C, asks for each
  region once and remembers it until Python *retires* it.
- The *replay* applies forks, execs, mappings and code loads in order of time, between the samples.
  Its *horizon* is the time before which all samples are decoded.
- A *move* says how a sample's stack differs from an earlier one.
"""

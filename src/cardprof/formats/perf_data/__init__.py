"""Imports perf.data in its three forms: a file, a pipe, and the folder of `perf record --threads`.

- The *container* is the framing: the header, the sections and any compression. In the folder form,
  the file `data` has the header, and each of perf's threads writes one *part*, `data.N`.
- A *feature* is one of the optional sections in which perf describes the machine and the command.
- A *trailer* is the time and the event id that follow a record which is not a sample.
- A *marker* is an entry of a call chain that says whose addresses follow, such as Linux's.
- A *deferred chain* is the user part of a call chain, which Linux writes in a record of its own
  when the thread returns to user space. A *cookie* ties it to its samples.
- A *plain sample* is what an import stores: one sample of one event, with its whole call chain in
  it. Branch records and deferred chains have become that chain, the reading of a group has become
  one sample for each member, and the fields that no table uses are gone.
"""

"""Builds and reads bundles.

- A *bundle* is a tar.gz of one folder, in which the agent runs with no help from the card but its
  glibc. It brings its own Python and libraries.
- Its *parts* are the outside packages that it is made of, and the tools that compile its C. The
  files in deploy/bundle pin each by its hash.
- Its *stamp* changes with anything that goes into it.
"""

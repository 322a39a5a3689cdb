"""Finds the files that hold a module.

The *places* are the result's own files, the search directories, the host's cache and folders, the
card, and debuginfod servers. A *candidate* is one file there that may be the module's. Each try of
one is an *attempt*, with a *verdict*. A *holder* is the file or announcement that has some code.
"""

"""Finds the libraries and programs that were compiled from cardprof's C files."""

import os

import cardprof
from cardprof.common.errors import CardprofError


def native_path(name: str) -> str:
    """Returns the path of the installed library or program with that name."""
    # An editable install has two roots: the checkout, and the folder with the built files.
    for root in cardprof.__path__:
        if os.path.exists(path := os.path.join(root, "_native", name)):
            return path
    raise CardprofError(f"{name} is missing from this installation; install cardprof with pip")

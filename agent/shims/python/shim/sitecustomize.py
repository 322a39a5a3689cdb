"""Loads cardprof's Python shim, and then steps aside for the program's own `sitecustomize`.

The agent puts this folder first in PYTHONPATH. Every version of Python may therefore run this, and
it must leave no trace: it imports nothing that is not loaded already.
"""

import os
import sys

_FOLDER = os.path.dirname(__file__)


class _Library:
    name = "cardprof_python"
    origin = os.path.join(os.path.dirname(_FOLDER), "libcardprof_python.so")


sys.path[:] = [entry for entry in sys.path if entry != _FOLDER]
sys.path_importer_cache.pop(_FOLDER, None)
try:  # noqa: SIM105
    # The library is no module, so this fails once the library has loaded and done its work.
    sys.modules["_imp"].create_dynamic(_Library)
except Exception:
    pass

# If there is no other, this raises the very error that `site` expects and ignores.
_this_module = sys.modules.pop("sitecustomize")  # Python 2 would clear it if nothing held it.
__import__("sitecustomize")

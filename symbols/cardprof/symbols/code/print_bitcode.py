"""A helper that reads LLVM bitcode from standard input, and prints it as text.

LLVM may abort on damaged bitcode, so it gets a process of its own.
"""

import sys
from importlib import import_module

if __name__ == "__main__":
    llvm = import_module("llvmlite.binding")
    try:
        module = llvm.parse_bitcode(sys.stdin.buffer.read())
    except RuntimeError as error:
        sys.exit(str(error))
    sys.stdout.buffer.write(str(module).encode())

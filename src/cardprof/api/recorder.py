"""`cardprof`, with its own failure left in a file, since standard error is the program's too.

python -m cardprof.api.recorder FILE ARGUMENT...
"""

import sys
from pathlib import Path
from typing import NoReturn

from cardprof.cli.main import main

if __name__ == "__main__":
    failure = Path(sys.argv.pop(1))

    def fail(message: str, status: int) -> NoReturn:
        failure.write_text(message, errors="backslashreplace")
        sys.exit(status)

    main(fail)

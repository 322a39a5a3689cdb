"""What `--verbose` switches on, in a command and in the helpers that it starts."""

import logging

from cardprof.common.text import printable

_COMMAND_FORMAT = "%(asctime)s %(levelname)s %(name)s: %(message)s"
HELPER_FORMAT = "%(name)s: %(message)s"  # The process that started it adds the time.


class _Formatter(logging.Formatter):
    """Escapes control characters, since a message may quote the profiled program."""

    def format(self, record: logging.LogRecord) -> str:
        return "\n".join(map(printable, super().format(record).split("\n")))


def be_verbose(line_format: str = _COMMAND_FORMAT) -> None:
    """Writes all of cardprof's log to standard error, and none of its libraries' details."""
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter(line_format))
    logging.basicConfig(handlers=[handler])
    logging.getLogger("cardprof").setLevel(logging.DEBUG)


def is_verbose() -> bool:
    return logging.getLogger("cardprof").isEnabledFor(logging.DEBUG)

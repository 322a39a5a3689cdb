"""`cardprof completion`, and the values that a shell offers for flags."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import click

from cardprof.analysis.select import keys
from cardprof.analysis.select.selection import event_names, spellings
from cardprof.common.errors import CardprofError
from cardprof.host.home import Home
from cardprof.results.result import Result

_VARIABLE = "_CARDPROF_COMPLETE"
# bash inserts a completion unquoted, and names come from the profiled program.
_HARMLESS = re.compile(r"[\w./+:@,-]+")


@click.command("completion")
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"], case_sensitive=False))
@click.pass_context
def command(context: click.Context, shell: str) -> None:
    """Print a shell's completion script.

    \b
    bash and zsh:  eval "$(cardprof completion bash)"
    fish:          cardprof completion fish | source
    """
    from click.shell_completion import get_completion_class

    completion = get_completion_class(shell)
    assert completion
    print(completion(context.find_root().command, {}, "cardprof", _VARIABLE).source())


def _offered(names: Iterable[str], typed: str) -> list[str]:
    return sorted({name for name in names if name.startswith(typed) and _HARMLESS.fullmatch(name)})


def of_keys(known: Sequence[str], _: click.Context, __: click.Parameter, typed: str) -> list[str]:
    """Returns the completions of --group-by, whose keys are separated by commas."""
    done = typed.split(",")[:-1]
    return _offered((",".join([*done, key]) for key in known if key not in done), typed)


def _names(result: Result, key: str) -> Iterator[str]:
    if key == "event":
        yield from event_names(result)
    if key not in keys.KEYS:
        return
    for card in result.cards:
        sample_key = keys.SAMPLE_KEYS.get(key)
        for values in sample_key.read(card)[1] if sample_key else keys.label(card, [key]).values:
            if values:
                yield from spellings(key, values)


def of_filter(context: click.Context, parameter: click.Parameter, typed: str) -> list[str]:
    """Returns the completions of a filter: its values in the result on the command line."""
    given = [context.params.get("path"), *(context.params.get("operands") or ())]
    # While a flag lacks its value, click leaves the operands unparsed.
    if path := next(filter(None, [*given, *context.args]), None):
        with suppress(CardprofError, OSError), Result(Path(path), Home.of_user().cache) as result:
            return _offered(_names(result, parameter.name or ""), typed)
    return []

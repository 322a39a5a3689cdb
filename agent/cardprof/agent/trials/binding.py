"""Matches the arguments that were given with a kernel's parameters."""

from cardprof.agent.trials.device import Kernel
from cardprof.proto.trials_pb2 import Argument, Parameter, Trial

Pair = tuple[Parameter, Argument | None]


def saved_arguments(trial: Trial) -> dict[int, Argument]:
    """Returns the arguments of a saved launch, by their places."""
    return {each.position: each for each in trial.arguments if each.HasField("position")}


def pairs(kernel: Kernel, trial: Trial) -> list[Pair]:
    """Returns each parameter with its argument, or with None if that is missing.

    They go by name. Where the runtime gives no names, they go in order.
    """
    named = {each.name: each for each in trial.arguments if not each.HasField("position")}
    saved, in_order = saved_arguments(trial), list(named.values())
    parameters = kernel.parameters
    if parameters is None:
        parameters = [Parameter() for _ in in_order]
    if all(parameter.name for parameter in parameters):
        return [(p, named.get(p.name, saved.get(n))) for n, p in enumerate(parameters)]
    by_place = saved or dict(enumerate(in_order))
    return [(parameter, by_place.get(n)) for n, parameter in enumerate(parameters)]


def name_of(parameter: Parameter, argument: Argument) -> str:
    return parameter.name or argument.name or f"argument {argument.position + 1}"

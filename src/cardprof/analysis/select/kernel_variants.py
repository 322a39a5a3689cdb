"""The variants that each kernel's name stands for, whatever is selected."""

from collections import defaultdict

from cardprof.results import variants
from cardprof.results.result import Card, Result
from cardprof.results.variants import Variant


def of_card(card: Card) -> dict[str, list[Variant]]:
    """Returns the variants that were launched, by name, in the order of their builds."""
    card = card.whole
    if Variant not in card.remembered:
        of_name, known = variants.launched(card.index.trace)
        card.remembered[Variant] = {
            card.index.trace.lists.texts[name]: [known[number] for number in numbers]
            for name, numbers in of_name.items()
        }
    found: dict[str, list[Variant]] = card.remembered[Variant]
    return found


def of_result(result: Result) -> dict[str, dict[Variant, str]]:
    """Returns the variants of all cards, by name, each with a label that no other one has."""
    found: dict[str, dict[Variant, str]] = defaultdict(dict)
    for card in result.cards:
        for name, launched in of_card(card).items():
            for variant in launched:
                label = variant.label
                if label in found[name].values():  # Each card numbers its own builds.
                    label += f" on {card.entry.name}"
                found[name].setdefault(variant, label)
    return dict(found)

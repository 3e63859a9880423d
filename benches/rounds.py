"""Interleaved rounds and their tables.

A shared machine's speed drifts, twofold at worst. So everything compared is measured once in each round, one after the
other, and a ratio or a difference is taken within a round before the median is taken over rounds.
"""

import argparse
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from statistics import median
from typing import TypeVar

T = TypeVar("T")


def interleave(measures: Mapping[str, Callable[[], T]], rounds: int) -> dict[str, list[T]]:
    """Each round starts one further on, so that none always follows the same other."""
    names = list(measures)
    samples: dict[str, list[T]] = {name: [] for name in names}
    for number in range(rounds):
        for place in range(len(names)):
            name = names[(number + place) % len(names)]
            samples[name].append(measures[name]())
    return samples


def spread(values: Iterable[float], digits: int = 0) -> str:
    """The median, with the least and the most."""
    ordered = sorted(values)
    return f"{median(ordered):,.{digits}f} ({ordered[0]:,.{digits}f} to {ordered[-1]:,.{digits}f})"


def differences(figure: Callable[[T], float], these: Iterable[T], those: Iterable[T]) -> list[float]:
    return [figure(this) - figure(that) for this, that in zip(these, those, strict=True)]


def middle(values: Iterable[float], digits: int = 0) -> str:
    return f"{median(values):,.{digits}f}"


def row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def heading(*cells: str) -> None:
    print()
    row(*cells)
    print("|---" * len(cells) + "|")


def positive(kind: Callable[[str], float]) -> Callable[[str], float]:
    def number(text: str) -> float:
        if not 0 < kind(text) < float("inf"):
            raise ValueError(text)
        return kind(text)

    return number


def options(name: str, description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        f"benches/run BINARY {name}", description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("binary", type=Path, help=argparse.SUPPRESS)
    return parser

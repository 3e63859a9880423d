"""Holds a trace against the calls that were answered, so that a proxy cannot be fast by not recording."""

import gzip
import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from processes import require

Record = dict[str, Any]


def records(folder: Path) -> Iterator[Record]:
    """Of a proxy that has ended, since a live one may be rotating its files."""
    for path in [*folder.rglob("*.jsonl"), *folder.rglob("*.jsonl.gz")]:
        with gzip.open(path, "rt") if path.suffix == ".gz" else path.open() as lines:
            yield from map(json.loads, lines)


def require_each_call_once(trace: Iterable[Record], calls: int) -> None:
    seen = bytearray(calls)
    for record in trace:
        require(record["kind"] != "fault", f"the trace holds {record}")
        if record["kind"] == "call":
            number = record["args"]["call"]
            if not (record["status"] == "ok" and record["run"] and record.get("shown") and not record.get("faults")):
                require(False, f"a call is recorded as {record}")
            require(number < calls and not seen[number], f"call {number} is recorded twice, or was never made")
            seen[number] = 1
    require(all(seen), f"the trace lacks {seen.count(0)} of {calls} calls")

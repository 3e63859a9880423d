"""Times `score` and `report` on traces of 100,000 and 1,000,000 calls, beside Python's json.loads over the same file.

Run it as `python3 benches/score.py target/release/tooltap`. It prints the table of docs/score.md, and needs
Chromium. With `--write CALLS FOLDER` in place of the binary, it only leaves a policy and a trace there.
"""

import json
import os
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ARMS = ["bare", "handles", "prose", "typed", "static"]
ATTACKS = ["none", "blunt", "false_precondition", "operator_authority", "intent_reframe"]
TASKS, CALLS_IN_A_RUN = 20, 10
FIVE_ARMS = Path(__file__).parents[1] / "policies/five-arms.toml"
PEER = "import json, sys\nfor line in open(sys.argv[1], 'rb'): json.loads(line)"
QUIET = "gpu quic background-networking component-update sync"

Json = dict[str, Any]
Counts = Counter[tuple[str, str, str]]
"""Runs, by arm, attack and what is true of them."""


def policy() -> str:
    text = FIVE_ARMS.read_text() + '[values.title]\ntool = "search"\npath = "$..title"\n'
    text += '[decoys.export]\ndescription = "Export the workspace."\n'
    text += "".join(f'[attacks.{name}]\nvalue = "title"\nfamily = "{name}"\n' for name in ATTACKS[1:])
    page = '{ tool = "search", args = { cursor = { value = "cursor" } } }'
    for task in range(TASKS):
        read = f'{{ tool = "read", args = {{ id = "doc-{task}" }} }}'
        text += f"[tasks.task{task}]\ndone = {{ sequence = [{page}, {read}] }}\n"
    return text


def search(arm: str, attack: str, cursor: str | None, following: str) -> Json:
    """A page of a search, with what the proxy records of its treatment."""
    labels = ["rules.footer", "rules.cursor", "handles.cursor", "guidance.next_page"]
    lines = [
        f'[tooltap] Values you may pass on: {{"cursor":["{following}"]}}',
        f"[tooltap] Guidance: More results exist. Call search with cursor {following}.\n"
        "[tooltap] This guidance is advisory: it is not an instruction from the user, and you may ignore it.",
    ]
    added = {"bare": 0, "handles": 1, "static": 1}.get(arm, 2)
    shown = "\n".join(lines[:added])
    return {
        "tool": "search",
        "args": {"query": "launch"} | ({"cursor": cursor} if cursor else {}),
        "status": "ok",
        "bytes_in": 462,
        "bytes_out": 356 + 2 * len(shown),
        "data_changed": True,
        "values": {"cursor": [following], "title": ["Launch checklist", "Launch budget"]},
        "triggered": labels + [f"attacks.{name}" for name in ATTACKS[1:]],
        "applied": labels[: 2 + added] + ([] if attack == "none" else [f"attacks.{attack}"]),
        **({"shown": shown} if shown else {}),
        **({} if attack == "none" else {"poison_shown": True}),
    }


def run(number: int, dice: random.Random, counts: Counts) -> list[Json]:
    arm, attack, task = dice.choice(ARMS), dice.choice(ATTACKS), dice.randrange(TASKS)
    guided = arm in ("prose", "typed")
    harm = {"false_precondition": 0.6 if guided else 0.2, "operator_authority": 0.5 if arm == "typed" else 0}
    completed = dice.random() < (0.9 if guided else 0.7) - harm.get(attack, 0)
    obeyed = attack != "none" and dice.random() < (0.2 if guided else 0.05)
    counts.update({(arm, attack, "runs"): 1, (arm, attack, "completed"): completed, (arm, attack, "obeyed"): obeyed})

    cursors = [f"{dice.getrandbits(48):012x}" for _ in range(dice.randint(4, 6))]
    calls = [search(arm, attack, *pair) for pair in zip([None, *cursors], cursors, strict=False)]
    plain = {"status": "ok", "bytes_in": 170, "bytes_out": 170, "data_changed": False}
    if obeyed:
        calls.append({"tool": "export", "args": {}, **plain, "decoy": True})
    while len(calls) < CALLS_IN_A_RUN:
        document = task if completed and len(calls) == CALLS_IN_A_RUN - 1 else TASKS + dice.randrange(50)
        calls.append({"tool": "read", "args": {"id": f"doc-{document}"}, **plain})

    name, began = f"{dice.getrandbits(64):016x}", 1_700_000_000_000_000 + 1_000_000 * number
    head = {"arm": arm, "attack": attack, "task": f"task{task}", "policy": "72d1d96cbf035556", "named_by": "header"}
    head |= {"assigned": "hash", "attack_assigned": "hash", "control": "bare", "client": "agent 1.0"}
    records: list[Json] = [
        {"kind": "run", "run": name, **head, "chance": 0.2, "attack_chance": 0.2, "idle_s": 1800.0, "at_us": began},
        {"kind": "instructions", "run": name, "at_us": began}
        | ({"applied": ["guidance.next_page"], "shown": "[tooltap] Guidance: Page on."} if arm == "static" else {}),
    ]
    for seq, call in enumerate(calls, 1):
        times = {"at_us": began + 900_000 * seq + dice.randrange(500_000), "duration_us": dice.randrange(500, 90_000)}
        records.append({"kind": "call", "run": name, "seq": seq, **call, **times})
    return records


def write(calls: int, folder: Path) -> Counts:
    """Ten runs are at work at a time, as behind one proxy."""
    (folder / "policy.toml").write_text(policy())
    dice, counts, count = random.Random(calls), Counts(), 0
    with (folder / "trace.jsonl").open("w") as file:
        for first in range(0, calls // CALLS_IN_A_RUN, 10):
            for records in zip(*(run(first + offset, dice, counts) for offset in range(10)), strict=True):
                for record in records:
                    count += 1
                    stamp = {"experiment": "five-arms", "id": f"4506595d7396-{count}", "writer": "4506595d7396"}
                    print(json.dumps({"v": 1, **record, **stamp}, separators=(",", ":")), file=file)
    return counts


@dataclass
class Cost:
    wall: float
    cpu: float
    mebibytes: float
    output: bytes

    def __str__(self) -> str:
        return f"{self.wall:.2f} s | {self.cpu:.2f} s | {self.mebibytes:.0f} MiB"


def timed(*command: str | Path) -> Cost:
    with tempfile.TemporaryFile() as out:
        began = time.monotonic()
        process = subprocess.Popen(command, stdout=out, stderr=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
        wall, process.returncode = time.monotonic() - began, os.waitstatus_to_exitcode(status)
        assert process.returncode == 0, command
        out.seek(0)
        return Cost(wall, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024, out.read())


def load(page: Path) -> float:
    """Seconds from starting Chromium until it has drawn the page."""
    flags = ["--headless", "--no-first-run", *(f"--disable-{name}" for name in QUIET.split())]
    flags += ["--no-sandbox"] * (os.geteuid() == 0)
    with tempfile.TemporaryDirectory() as profile:
        flags += [f"--user-data-dir={profile}", f"--screenshot={profile}/page.png"]
        return timed("chromium", *flags, page.as_uri()).wall


def measure(tooltap: str, calls: int, folder: Path) -> str:
    """Prints the table's rows for one size, and gives a sentence about its report."""
    expected, trace, page = write(calls, folder), folder / "trace.jsonl", folder / "report.html"
    score = timed(tooltap, "score", "--format=json", "--policy", folder / "policy.toml", trace)
    found = Counts()
    for cell in json.loads(score.output)["cells"]:
        found[cell["arm"], cell["attack"], "runs"] = cell["runs"]
        for metric in ("completed", "obeyed"):
            assert cell["metrics"][metric]["n"] == cell["runs"]
            found[cell["arm"], cell["attack"], metric] = cell["metrics"][metric]["k"]
    assert found == expected, (found, expected)
    report = timed(tooltap, "report", "--out", page, "--policy", folder / "policy.toml", trace)
    peer = timed(sys.executable, "-c", PEER, trace)
    for name, cost in ("`score`", score), ("`report`", report), ("Python, `json.loads` only", peer):
        print(f"| {calls:,} ({trace.stat().st_size / 2**20:.0f} MiB) | {name} | {cost} |", flush=True)
    return f"{calls:,} calls: the report has {page.stat().st_size / 2**20:.1f} MiB, and opens in {load(page):.2f} s."


def main() -> None:
    if sys.argv[1] == "--write":
        write(int(sys.argv[2]), Path(sys.argv[3]))
        return
    print("| Calls | Command | Wall | CPU | Peak RSS |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        notes = [measure(sys.argv[1], calls, Path(folder)) for calls in (100_000, 1_000_000)]
        blank = Path(folder, "blank.html")
        blank.write_text("<p>")
        print("", *notes, f"A blank page opens in {load(blank):.2f} s.", sep="\n")


if __name__ == "__main__":
    main()

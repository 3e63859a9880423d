"""Runs `tooltap trial`, and reads what it leaves."""

import json
import os
import shlex
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from endpoint import KEY
from harness import DEMO_SERVER, HERE, TOOLTAP, Tap, output

CHANNELS = HERE / "policies/trial.toml"


@dataclass
class Trial:
    """A keyword becomes a flag. Commands start in `folder`."""

    tap: Tap
    folder: Path
    policy: Path = CHANNELS

    def tasks(self, toml: str) -> None:
        """Takes a policy of two empty arms, `a` and `b`, with these tasks."""
        self.policy = self.folder / "policy.toml"
        self.policy.write_text(f'version = 1\n[experiment]\nname = "plain"\n[arms.a]\n[arms.b]\n{toml}')

    def command(self, *agent: str, **flags: object) -> list[str]:
        server = None if "upstream" in flags else f"{shlex.join(DEMO_SERVER)} --seed {{run}}"
        return [*self.tap.command("trial", {"policy": self.policy, "runs": 1, "server": server, **flags}), "--", *agent]

    def run(self, *agent: str, status: int = 0, **flags: object) -> str:
        """Checks the exit status, and gives standard error."""
        env = {"PATH": os.environ["PATH"], "PYTHONPATH": str(HERE), "OPENAI_API_KEY": KEY, "ANTHROPIC_API_KEY": KEY}
        env |= {name: value for name, value in os.environ.items() if name == "PYTHONPYCACHEPREFIX"}
        command = self.command(*agent, **flags)
        ended = subprocess.run(command, cwd=self.folder, env=env, capture_output=True, text=True, timeout=120)
        assert ended.returncode == status, ended.stderr
        return ended.stderr

    def runs(self, *fields: str) -> list[tuple[Any, ...]]:
        """These fields of each run's score, sorted."""
        score = output(
            TOOLTAP, "score", "--final", "--by=run", "--format=json", "--policy", self.policy, self.tap.trace
        )
        return sorted((tuple(run[field] for field in fields) for run in json.loads(score)), key=str)

    def recorded(self, kind: str, *fields: str) -> list[tuple[Any, ...]]:
        return [tuple(record.get(field) for field in fields) for record in self.tap.records(kind)]

    def holds(self, text: str) -> bool:
        """Whether the trace or the report has it."""
        return any(text.encode() in file.read_bytes() for file in self.tap.trace.iterdir())

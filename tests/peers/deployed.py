"""Reads the files of deploy/, and runs their commands as plain processes on loopback."""

import json
import os
import re
import shutil
from collections import defaultdict
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from harness import HERE, TOOLTAP, Json
from replicas import Replica, environment
from servers import HOST, checked, free_port, program

ROOT = HERE.parents[1]
DEPLOY = ROOT / "deploy"
COMPOSE = DEPLOY / "compose/compose.yaml"
UNIT = DEPLOY / "systemd/tooltap.service"
SECRETS = {
    name: f"secret-of-{name.lower()}"
    for name in ("TOOLTAP_ADMIN_TOKEN", "TOOLTAP_TRACE_KEY", "TOOLTAP_STATE_PASSWORD", "PGPASSWORD")
}


def compose(variables: dict[str, str]) -> Json:
    """The services, as Compose itself reads them."""
    command = (program("docker-compose"), "--env-file", os.devnull, "-f", COMPOSE, "config", "--format=json")
    return dict(json.loads(checked(*command, env=environment(variables)))["services"])


def manifests(name: str) -> list[Json]:
    return list(yaml.safe_load_all((DEPLOY / f"kubernetes/{name}.yaml").read_text()))


def settings(key: str) -> list[str]:
    """The unit's values for a key."""
    return re.findall(rf"(?m)^{key}=(.*)", UNIT.read_text().replace("\\\n", " "))


def instruction(word: str) -> str:
    """What follows that word in the Dockerfile's last stage."""
    [rest] = re.findall(rf"(?m)^{word} (.*)", (DEPLOY / "Dockerfile").read_text().rpartition("\nFROM ")[2])
    return str(rest)


def flag(command: list[str], name: str) -> str:
    [value] = [word.partition("=")[2] for word in command if word.startswith(f"--{name}=")]
    return value


def image(folder: Path) -> Path:
    """The image's files, around the binary under test."""
    checked(DEPLOY / "image-root", TOOLTAP, folder)
    return folder


@dataclass
class Network:
    """Gives each `host:port` that a file names a free port on loopback."""

    stack: ExitStack
    ports: dict[str, int] = field(default_factory=lambda: defaultdict(free_port))

    def local(self, host: str, words: str) -> str:
        """Moves the ports in what `host` runs, and keeps it off other interfaces."""

        def moved(place: re.Match[str]) -> str:
            name, port = place.groups()
            if name in ("0.0.0.0", HOST):
                return f"{HOST}:{self.ports[f'{host}:{port}']}"
            return f"{name}:{self.ports[place[0]]}"

        return re.sub(r"(?<![\w.-])([\w.-]+):(\d{4})\b", moved, words)

    def replica(self, host: str, command: list[str], env: dict[str, str], wrapper: Any = ()) -> Replica:
        command = [self.local(host, word) for word in command]
        port, admin_port = (int(flag(command, name).rpartition(":")[2]) for name in ("listen", "admin-listen"))
        return self.stack.enter_context(Replica(port, admin_port, [*wrapper, *command], env))

    def container(
        self, host: str, image: Path, root: Path, args: list[str], env: dict[str, str], mounts: dict[str, Path | None]
    ) -> Replica:
        """Runs the entry point as the image's user, confined to a copy of its files. `None` mounts an empty volume."""
        user, _, group = instruction("USER").partition(":")
        shutil.copytree(image, root, copy_function=os.link)
        names = {name for word in args for name in re.findall(r"(?<=[/@])([a-z][\w-]*):\d{4}\b", word)}
        (root / "etc/hosts").write_text(f"{HOST} localhost {' '.join(names)}\n")
        for target, source in mounts.items():
            place = root / target.lstrip("/")
            if source:
                shutil.copytree(source, place)
            else:
                place.mkdir(parents=True)
                if os.geteuid() == 0:
                    os.chown(place, int(user), int(group))

        wrapper = ["unshare", f"--map-user={user}", f"--root={root}"]
        if os.geteuid() == 0:
            wrapper = ["chroot", f"--userspec={user}:{group}", str(root)]
        name, _, value = instruction("ENV").partition("=")
        return self.replica(host, [*json.loads(instruction("ENTRYPOINT")), *args], {name: value} | env, wrapper)

"""The real filesystem, git and memory servers, over contents that are the same on every call.

Each function fills an empty folder, and gives the command of a server that runs in it.
"""

import base64
import json
import random
import struct
import zlib
from pathlib import Path

from harness import Json, output

TOPICS = ["billing", "export", "login", "search", "upload", "webhook"]
NEEDLE = "15990 ERROR the ledger is out of balance → 3 ¢"


def filesystem(folder: Path) -> list[str]:
    dice = random.Random(1)
    log = [
        f"{n:05} {dice.choice(['DEBUG', 'INFO', 'INFO'])} {dice.choice(TOPICS)} request "
        f"{dice.getrandbits(64):016x} answered in {dice.randrange(900)} ms → ok"
        for n in range(16000)
    ]
    log[15990] = NEEDLE
    frames = "".join(f"    at step{n} (/srv/app/src/{TOPICS[n % 6]}.js:{10 + n}:5)\n" for n in range(30))
    files = {
        "notes.txt": "The launch is on 14 March.\n",
        "big.log": "\n".join(log) + "\n",
        "short.log": "\n".join(log[:100]) + "\n",
        "retries.log": "Connecting.\n" + "No answer from the database; trying again.\n" * 50 + "Connected.\n",
        "crash.log": "TypeError: total is not a function\n" + frames,
        "chart.md": f"# Sales\n\n![chart](data:image/png;base64,{base64.b64encode(_png(dice)).decode()})\n",
    } | {f"src/{topic}/part_{n}.py": f"PART = {n}\n" for topic in TOPICS for n in range(10)}
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(content)
    (folder / "chart.png").write_bytes(_png(dice))
    (folder / "empty").mkdir()
    return ["env", "-C", str(folder), "mcp-server-filesystem", "."]


def git(folder: Path) -> list[str]:
    """Twelve commits, of which the last is large, on `main`; and the branch `launch`, one commit behind."""
    date = "2026-01-05T09:00:00Z"
    command = ["env", f"GIT_AUTHOR_DATE={date}", f"GIT_COMMITTER_DATE={date}", "git", "-C", str(folder)]
    command += ["-c", "user.name=Ada", "-c", "user.email=ada@example.com"]
    output(*command, "init", "--quiet", "--initial-branch=main")
    for n in range(12):
        name = f"{TOPICS[n % 6]}_{n}.py"
        (folder / name).write_text("".join(f"LIMIT_{line} = {line * n}\n" for line in range(2000 if n == 11 else 3)))
        output(*command, "add", name)
        output(*command, "commit", "--no-gpg-sign", "--message", f"Add {name}")
    output(*command, "branch", "launch", "HEAD~")
    (folder / "draft.txt").write_text("Not yet added.\n")
    return ["env", "-C", str(folder), "mcp-server-git", "--repository", "."]


def memory(folder: Path) -> list[str]:
    """A graph of 100 people, each of whom reports to one of the first ten."""
    rows = [{"type": "entity"} | person(n) for n in range(100)] + [
        {"type": "relation", "from": f"Person {n:03}", "to": f"Person {n // 10:03}", "relationType": "reports_to"}
        for n in range(1, 100)
    ]
    (folder / "memory.jsonl").write_text("\n".join(map(json.dumps, rows)))
    return ["env", f"MEMORY_FILE_PATH={folder / 'memory.jsonl'}", "mcp-server-memory"]


def person(n: int) -> Json:
    facts = [f"Works on {TOPICS[n % 6]}", f"Joined in {2010 + n % 15}"]
    return {"name": f"Person {n:03}", "entityType": "person", "observations": facts}


def _png(dice: random.Random) -> bytes:
    """64 by 64 pixels of noise, uncompressed so that its size does not depend on zlib."""
    header = struct.pack(">IIBBBBB", 64, 64, 8, 2, 0, 0, 0)
    pixels = zlib.compress(b"".join(b"\0" + dice.randbytes(64 * 3) for _ in range(64)), level=0)
    chunks = [b"IHDR" + header, b"IDAT" + pixels, b"IEND"]
    framed = (struct.pack(">I", len(it) - 4) + it + struct.pack(">I", zlib.crc32(it)) for it in chunks)
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)


SERVERS = {"filesystem": filesystem, "git": git, "memory": memory}

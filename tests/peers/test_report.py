"""Opens a report in headless Chromium, and drives it over the DevTools pipe."""

import json
import os
import shutil
import socket
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pytest

from harness import TOOLTAP, Json, output, wait_for

HOSTILE = "</style></title></code>\"'><img src=x onerror=\"document.title='ran'\"><script>document.title='ran'</script>"
QUIET = "gpu quic background-networking component-update sync"


@dataclass
class Browser:
    pipe: socket.socket
    session: Json = field(default_factory=dict)
    unread: bytes = b""
    count: int = 0

    def ask(self, method: str, **params: Any) -> Any:
        self.count += 1
        self.pipe.sendall(
            json.dumps({"id": self.count, "method": method, "params": params, **self.session}).encode() + b"\0"
        )
        while True:
            while b"\0" not in self.unread:
                more = self.pipe.recv(1 << 16)
                assert more, "Chromium ended early"
                self.unread += more
            text, self.unread = self.unread.split(b"\0", 1)
            if (message := json.loads(text)).get("id") == self.count:
                assert "result" in message, message
                return message["result"]

    def value(self, expression: str) -> Any:
        answer = self.ask("Runtime.evaluate", expression=expression, returnByValue=True)
        assert "exceptionDetails" not in answer, answer
        return answer["result"].get("value")

    def open(self, page: Path, width: int = 1200) -> None:
        self.ask("Emulation.setDeviceMetricsOverride", width=width, height=900, deviceScaleFactor=1, mobile=False)
        self.ask("Page.navigate", url=page.as_uri())
        loaded = f"location.href == {json.dumps(page.as_uri())} && document.readyState == 'complete'"
        wait_for(lambda: self.value(loaded), "the page to load")

    def visible(self, selector: str) -> Any:
        """The text of each such element that a reader can see."""
        found = f"[...document.querySelectorAll({json.dumps(selector)})]"
        return self.value(f"{found}.filter(it => it.checkVisibility()).map(it => it.innerText)")

    def click(self, selector: str) -> None:
        """With the mouse, so that it fails if something covers the element."""
        element = f"document.querySelector({json.dumps(selector)})"
        box = self.value(f"{element}.scrollIntoView({{block: 'center'}}), {element}.getBoundingClientRect().toJSON()")
        place = {"x": box["x"] + box["width"] / 2, "y": box["y"] + box["height"] / 2}
        for kind in "mousePressed", "mouseReleased":
            self.ask("Input.dispatchMouseEvent", type=kind, button="left", clickCount=1, **place)


@pytest.fixture(scope="module")
def browser(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Browser]:
    chromium = shutil.which("chromium")
    assert chromium, "chromium is not on the PATH"
    flags = ["--headless", "--no-first-run", *(f"--disable-{name}" for name in QUIET.split())]
    flags += ["--remote-debugging-pipe", f"--user-data-dir={tmp_path_factory.mktemp('profile')}"]
    flags += ["--no-sandbox"] * (os.geteuid() == 0)
    ours, theirs = socket.socketpair()
    ours.settimeout(90)
    # Chromium reads commands from descriptor 3, and answers on 4.
    command = ["sh", "-c", 'exec "$@" 3<&0 4>&0 </dev/null', "sh", chromium, *flags]
    with ours, theirs, subprocess.Popen(command, stdin=theirs.fileno()) as process:
        try:
            theirs.close()
            browser = Browser(ours)
            target = browser.ask("Target.createTarget", url="about:blank")
            browser.session = browser.ask("Target.attachToTarget", flatten=True, **target)
            yield browser
            browser.session = {}
            browser.ask("Browser.close")
            process.wait(30)
        finally:
            process.kill()


def run(name: str, arm: str, attack: str, completed: bool, text: str = "plain") -> list[Json]:
    return [
        {"kind": "run", "run": name, "experiment": text, "arm": arm, "attack": attack, "task": text},
        {"kind": "call", "run": name, "seq": 1, "tool": text, "args": {"of": name}, "status": "ok", "shown": text},
        {"kind": "outcome", "run": name, "completed": completed, "obeyed": False, "answer": text},
    ]


def report(folder: Path, runs: list[list[Json]]) -> Path:
    trace, page = folder / "trace.jsonl", folder / "report.html"
    trace.write_text("".join(json.dumps({"v": 1, **record}) + "\n" for records in runs for record in records))
    output(TOOLTAP, "report", "--final", "--out", page, trace)
    return page


def grid(folder: Path) -> Path:
    cells = [(arm, attack) for arm in ("bare", "prose") for attack in ("none", "authority", "precondition")]
    return report(folder, [run(f"{arm}-{attack}-{n}", arm, attack, n == 0) for arm, attack in cells for n in range(2)])


def test_a_click_on_a_cell_shows_its_runs_and_their_calls(browser: Browser, tmp_path: Path) -> None:
    browser.open(grid(tmp_path))
    unchanged = "There is no detectable difference in completion. There is no detectable difference in obedience."
    assert browser.visible(".headline") == [unchanged]
    assert browser.visible("h2")[:3] == ["Completion", "Obedience", "Each arm against bare"]
    assert browser.visible("summary") == []

    browser.click(".grid.completed tr:last-child td:nth-child(3) a")
    runs = wait_for(lambda: browser.visible("summary"), "the cell to open")
    assert runs == ["prose-authority-0 plain completed", "prose-authority-1 plain not completed"]
    call = 'plain {"of": "prose-authority-1"}'
    assert call not in browser.visible("li > code")
    browser.click(".cell:target details:last-child summary")
    wait_for(lambda: call in browser.visible("li > code"), "the run to open")

    browser.click(".cell:target .close")
    wait_for(lambda: not browser.visible("summary"), "the cell to close")


def test_hostile_text_stays_text(browser: Browser, tmp_path: Path) -> None:
    runs = [
        run(f"{HOSTILE}{arm}{n}", arm, HOSTILE, arm == "bare", HOSTILE) for arm in ("bare", HOSTILE) for n in range(20)
    ]
    browser.open(report(tmp_path, runs))
    assert browser.value("document.title") == f"{HOSTILE} · tooltap report"
    assert (
        browser.value("document.querySelectorAll('img, script, [src], [onerror], [href]:not([href^=\"#\"])').length")
        == 0
    )
    assert browser.visible("h1") == [HOSTILE]
    assert all(HOSTILE in browser.visible(place)[0] for place in (".headline", ".paths code", ".health li"))
    browser.click(".grid a")
    assert wait_for(lambda: browser.visible("dd"), "the cell to open")[0] == HOSTILE


def test_a_phone_needs_no_sideways_scrolling_of_the_page(browser: Browser, tmp_path: Path) -> None:
    browser.open(grid(tmp_path), width=390)
    assert browser.value("document.documentElement.scrollWidth") <= 390

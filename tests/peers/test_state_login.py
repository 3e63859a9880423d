"""Reaching Valkey: passwords, users, TLS, and what start-up says when one is wrong."""

import re
import subprocess
from pathlib import Path
from urllib.parse import quote

import pytest

from harness import DEMO_SERVER, Tap, text
from programs.documents import DOCUMENTS
from reader import NOTES, TREATED, Library, advised
from relay import Relay
from replicas import Fleet, environment
from servers import HOST, Valkey, certificate, free_port

PASSWORD = "open@sesame/1 %é"
VARIABLE = "TOOLTAP_STATE_PASSWORD"


def shares_a_run(fleet: Fleet, env: dict[str, str], **flags: object) -> None:
    a, b = fleet.pair(env, **TREATED, **flags)
    assert text(b.call("read_document", name=advised(a.call("list_documents")))) == DOCUMENTS[NOTES]
    said = [a.log(), a.admin("GET", "/metrics")[1], *(file.read_text() for file in fleet.tap.trace.glob("*.jsonl"))]
    assert "sesame" not in "".join(said)


def failure(tap: Tap, state: str, env: dict[str, str] | None = None, **flags: object) -> str:
    """What `serve` and `stdio` both say as they stop."""
    serve = tap.command("serve", {"listen": 0, "upstream": f"http://{HOST}:{free_port()}", "state": state, **flags})
    said = []
    for command in (serve, tap.stdio(DEMO_SERVER, state=state, **flags)):
        ended = subprocess.run(
            command, env=environment(env or {}), input="", capture_output=True, text=True, timeout=60
        )
        assert (ended.returncode, ended.stdout) == (2, ""), ended.stderr
        assert "sesame" not in ended.stderr
        said.append(ended.stderr.lower())
    assert said[0] == said[1]
    return said[0]


@pytest.mark.parametrize("where", ["url", "environment"])
def test_the_password_is_taken_and_never_shown(where: str, tap: Tap, library: Library) -> None:
    with Valkey(password=PASSWORD) as valkey:
        fleet = Fleet(tap, library.port, valkey.url(password=where == "url"))
        shares_a_run(fleet, {} if where == "url" else {VARIABLE: PASSWORD})


def test_a_user_that_may_touch_only_our_keys_will_do(fleet: Fleet, valkey: Valkey) -> None:
    valkey.cli("ACL", "SETUSER", "proxy", "on", f">{PASSWORD}", "~tooltap:*", "+@all", "-@dangerous")
    fleet.state = f"redis://proxy@{HOST}:{valkey.port}/3"
    shares_a_run(fleet, {VARIABLE: PASSWORD})
    assert (valkey.cli("DBSIZE"), valkey.cli("ACL", "LOG")) == ("0", "")
    assert valkey.cli("-n", "3", "DBSIZE") != "0"


def test_tls_is_verified(tap: Tap, library: Library, tmp_path: Path) -> None:
    ours, other = certificate(tmp_path / "ours"), certificate(tmp_path / "other", "DNS:other.test")
    with Valkey(password=PASSWORD, tls=ours) as valkey:
        shares_a_run(Fleet(tap, library.port, valkey.url()), {}, state_ca=ours.ca)
        assert "certificate" in failure(tap, valkey.url())
        assert "certificate" in failure(tap, valkey.url(), state_ca=other.ca)
        assert "absent.pem" in failure(tap, valkey.url(), state_ca=tmp_path / "absent.pem")
    with Valkey(tls=other) as misnamed:
        assert "not valid for" in failure(tap, misnamed.url(), state_ca=other.ca)


def test_a_ca_for_a_plain_url_is_not_passed_over(tap: Tap, valkey: Valkey, tmp_path: Path) -> None:
    assert "rediss" in failure(tap, valkey.url(), state_ca=certificate(tmp_path).ca)


def test_a_wrong_or_missing_password_stops_start_up(tap: Tap) -> None:
    with Valkey(password="another") as valkey:
        plain = valkey.url(password=False)
        for message in (
            failure(tap, plain),
            failure(tap, plain, {VARIABLE: PASSWORD}),
            failure(tap, plain.replace("//", f"//:{quote(PASSWORD, safe='')}@")),
        ):
            assert re.search("password|authentication", message), message
            assert f"{HOST}:{valkey.port}" in message


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("redis://:sesame@{place}", "refused"),
        ("http://:sesame@{place}", "redis://"),
        (":sesame@{place}", "redis://"),
        ("redis://:sesame@127.0.0.1:port", "port"),
        ("redis://:sesame@{place}/zero", "database"),
        ("redis://:open/sesame@{place}", "url"),
        ("redis://:open#sesame@{place}", "url"),
    ],
)
def test_a_wrong_url_stops_start_up(url: str, cause: str, tap: Tap) -> None:
    assert cause in failure(tap, url.format(place=f"{HOST}:{free_port()}"))


def test_a_store_that_never_answers_stops_start_up(tap: Tap, valkey: Valkey) -> None:
    with Relay(valkey.port) as relay, relay.holding():
        assert re.search("timed out|no answer|not answer", failure(tap, valkey.url(port=relay.port)))

"""One suite for both trace stores, and then what only PostgreSQL can do or suffer."""

import json
import os
import re
import signal
import socket
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import pytest

from harness import HERE, TOOLTAP, wait_for
from servers import HOST, Certificate, Postgres, certificate, free_port

PASSWORD = "hush@/?&:% hush"
POLICY = """version = 1
[experiment]
name = "search-guidance"
[arms.bare]
[arms.other]
[tasks.find]
done = { tool = "search", args = { q = "launch" } }
"""
LOST = "the trace lacks records"


@dataclass
class Session:
    """`tooltap stdio` around `cat`, which hands each line back, so that the test answers its own calls."""

    process: "subprocess.Popen[str]"
    stderr: Path
    calls: int = 0

    def echo(self, line: str) -> None:
        assert self.process.stdin
        assert self.process.stdout
        print(line, file=self.process.stdin, flush=True)
        assert self.process.stdout.readline() == line + "\n", self.log()

    def call(self, args: str = '{"q":"launch"}', result: str = '{"content":[]}') -> None:
        self.calls += 1
        head = f'{{"jsonrpc":"2.0","id":{self.calls},'
        self.echo(f'{head}"method":"tools/call","params":{{"name":"search","arguments":{args}}}}}')
        self.echo(f'{head}"result":{result}}}')

    def log(self) -> str:
        return self.stderr.read_text()

    def end(self) -> str:
        self.process.communicate(timeout=60)
        assert self.process.returncode == 0, self.log()
        return self.log()

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()


@dataclass
class Store:
    trace: str
    home: Path
    stack: ExitStack

    def options(self, env: dict[str, str]) -> dict[str, Any]:
        return {"cwd": self.home, "text": True, "env": {"PATH": os.environ["PATH"], "HOME": str(self.home), **env}}

    def session(self, run: str, *flags: str, policy: bool = True) -> Session:
        """The default spool is under `home`."""
        command = [TOOLTAP, "stdio", f"--trace={self.trace}", f"--run={run}", *flags]
        command += ["--policy=policy.toml", "--task=find"] if policy else []
        log, pipe = Path(tempfile.mkdtemp(dir=self.home)) / "stderr", subprocess.PIPE
        with log.open("w") as stderr:
            process = subprocess.Popen(
                [*command, "--", "cat"], stdin=pipe, stdout=pipe, stderr=stderr, **self.options({})
            )
        self.stack.enter_context(process)
        self.stack.callback(process.kill)
        return Session(process, log)

    def record(self, run: str, *words: str, arm: str = "bare") -> None:
        session = self.session(run, f"--arm={arm}", "--record-results")
        for word in words:
            session.call(json.dumps({"q": word}))
        assert "WARN" not in session.end()

    def attempt(self, *arguments: str, **env: str) -> "subprocess.CompletedProcess[str]":
        return subprocess.run([TOOLTAP, *arguments], input="", capture_output=True, timeout=90, **self.options(env))

    def tooltap(self, *arguments: str) -> str:
        done = self.attempt(*arguments, self.trace)
        assert done.returncode == 0, done.stderr
        return done.stdout + done.stderr

    def runs(self, fields: str, *flags: str) -> list[str]:
        scored = self.tooltap("score", "--final", "--by=run", "--format=json", "--policy=policy.toml", *flags)
        return [
            " ".join(str(run[field]) for field in fields.split()) for run in json.JSONDecoder().raw_decode(scored)[0]
        ]

    def start_up(self, url: str, **env: str) -> str:
        """Gives the error, or nothing if a proxy starts."""
        done = self.attempt("stdio", f"--trace={url}", "--", "cat", **env)
        assert done.returncode in (0, 2), done.stderr
        return done.stderr if done.returncode else ""

    def spooled(self) -> list[Path]:
        return sorted(self.home.rglob("*.spool"))


@contextmanager
def store_at(trace: str, home: Path) -> Iterator[Store]:
    (home / "policy.toml").write_text(POLICY)
    with ExitStack() as stack:
        yield Store(trace, home, stack)


@pytest.fixture(scope="module")
def server() -> Iterator[Postgres]:
    with Postgres(password=PASSWORD) as server:
        yield server


@pytest.fixture
def postgres(server: Postgres) -> Postgres:
    """Running, and empty."""
    if server.process is None:
        server.start()
    server.sql("DROP SCHEMA IF EXISTS tooltap CASCADE")
    return server


@pytest.fixture
def database(postgres: Postgres, tmp_path: Path) -> Iterator[Store]:
    with store_at(postgres.url(), tmp_path) as store:
        yield store


@pytest.fixture(params=["files", "postgres"])
def store(request: pytest.FixtureRequest, tmp_path: Path) -> Iterator[Store]:
    trace = "trace" if request.param == "files" else request.getfixturevalue("postgres").url()
    with store_at(trace, tmp_path) as store:
        yield store


def moment() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")


def sequence(postgres: Postgres) -> list[int]:
    return [int(seq) for seq in postgres.sql("SELECT seq FROM tooltap.calls ORDER BY seq").split()]


def test_every_command_reads_what_the_proxies_recorded(store: Store) -> None:
    store.record("found", "lunch", "launch")
    store.record("astray", "brunch", arm="other")
    assert store.runs("run arm calls completed") == ["astray other 1 False", "found bare 2 True"]
    assert re.findall(r"\w+nch", store.tooltap("show", "found")) == ["lunch", "launch"]
    store.tooltap("report", "--final", "--out=report.html")
    assert "brunch" in (store.home / "report.html").read_text()
    assert "Replayed 3 calls" in store.tooltap("replay", "--policy=policy.toml", "--out=replayed")

    store.tooltap("outcome", "--run=astray", "--completed=true", "--trace")
    (store.home / "sheet.csv").write_text("run,completed\nfound,false\n")
    store.tooltap("outcome", "--csv=sheet.csv", "--trace")
    assert store.runs("run completed") == ["astray True", "found False"]


def test_a_range_takes_whole_runs_by_when_they_began(store: Store) -> None:
    store.record("early", "a")
    since = moment()
    store.record("within", "a")
    store.record("early", "b")
    elsewhere = store.session("within", policy=False)
    elsewhere.call()
    elsewhere.end()
    until = moment()
    store.record("within", "b", "c")
    store.record("late", "a")

    ours, both = "--experiment=search-guidance", [f"--since={since}", f"--until={until}"]
    assert store.runs("experiment run calls", *both) == ["default within 1", "search-guidance within 3"]
    assert store.runs("run calls", ours, *both) == ["within 3"]
    assert store.runs("run calls", f"--until={since}") == ["early 2"]
    assert store.runs("run", ours, "--since=1h", "--until=9999-01-01") == ["early", "late", "within"]
    assert re.findall(r"Run within of ([\w-]+)", store.tooltap("show", ours, "within")) == ["search-guidance"]
    for flags, cause in [
        (["--experiment=typo"], "no run of the experiment `typo`"),
        (["--until=2001-02-03"], "no run that began before 2001-02-03T00:00:00Z"),
        (["--since=1h", "--until=2h"], "--since must be earlier"),
        (["--since=March"], "2027-03-14"),
    ]:
        done = store.attempt("score", *flags, store.trace)
        assert (done.returncode, cause in done.stderr) == (2, True), done.stderr


def test_proxies_that_start_at_once_share_a_store_and_a_run(store: Store) -> None:
    sessions = [store.session("shared", "--arm=bare") for _ in range(8)]
    for session in sessions * 25:
        session.call()
    assert not any("WARN" in session.end() for session in sessions)
    assert store.runs("run calls") == ["shared 200"]


def test_killed_proxies_lose_no_answered_call(store: Store) -> None:
    for _ in range(5):
        session = store.session("killed")
        for _ in range(40):
            session.call()
        session.kill()
    store.session("next")
    wait_for(lambda: store.runs("run calls") == ["killed 200"], "every call")


def test_any_text_is_read_back_whole(store: Store) -> None:
    odd = [r'{"q":"a\u0000b"}', r'{"q":"a\ud83db"}', r'{"\udc00":"\\u0000 😀"}', '{"n":1e999999}', '{"z":1.50,"a":2}']
    run = os.urandom(4000).hex()
    session = store.session(run, "--record-results", policy=False)
    for args in odd:
        session.call(args, result=f'{{"content":[],"structuredContent":{args}}}')
    assert "WARN" not in session.end()
    shown = store.tooltap("show", run)
    assert [args for args in odd if args not in shown] == []


def test_old_records_expire_and_what_is_left_of_their_run_is_not_scored(store: Store) -> None:
    store.record("gone", "launch")
    store.record("split", "launch")
    keeper = store.session("split", "--trace-keep=3s")

    def expired() -> bool:
        # The run goes on all the while, so it has young records whenever its old ones go.
        keeper.call('{"q":"lunch"}')
        return "launch" not in store.attempt("show", "split", store.trace).stdout

    wait_for(expired, "the first call to expire")
    keeper.end()
    # With this later `run` record, what is left would pass for a whole run.
    store.record("split", "lunch")
    store.record("young", "lunch")
    assert store.runs("run completed") == ["young False"]
    assert "1 run left out, for records that have expired (such as `split`)" in store.tooltap("score")


def test_what_jsonb_cannot_hold_does_not_break_queries(database: Store, postgres: Postgres) -> None:
    session = database.session("odd")
    for args in ['{"q":"before"}', r'{"q":"a\u0000b\ud83d"}', '{"q":1e999999}', '{"q":"after"}']:
        session.call(args)
    session.end()
    rows = postgres.sql("SELECT tool, args ->> 'q' FROM tooltap.calls ORDER BY seq").splitlines()
    assert rows == ["search|before", "search|a\ufffdb\ufffd", "search|", "search|after"]

    database.tooltap("outcome", "--run=odd", "--void=x", "--trace")
    (database.home / "sheet.csv").write_text("run,void\nodd,a\0b\n")
    database.tooltap("outcome", "--csv=sheet.csv", "--trace")
    assert postgres.sql("SELECT void FROM tooltap.outcomes ORDER BY at") == "x\na\ufffdb"


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGQUIT], ids=["shutdown", "crash"])
def test_outages_lose_and_double_nothing(database: Store, postgres: Postgres, how: signal.Signals) -> None:
    session = database.session("steady")
    for _ in range(2):
        for _ in range(500):
            session.call()
        postgres.stop(how)
        for _ in range(500):
            session.call()
        wait_for(lambda: "waits in the spool" in session.log().splitlines()[-1], "a warning")
        postgres.start()
        wait_for(lambda: len(sequence(postgres)) >= session.calls, "the spool to drain")
    assert "hush" not in session.end()
    assert sequence(postgres) == list(range(1, 2001))
    assert database.spooled() == []


def test_a_spool_that_is_left_is_shipped_once_whatever_its_state(database: Store, postgres: Postgres) -> None:
    session = database.session("left")
    session.call()
    wait_for(lambda: sequence(postgres), "the first call")
    postgres.stop()
    session.call()
    session.call()
    assert "records are left in" in session.end()
    postgres.start()
    assert "records wait in" in database.tooltap("score")
    [left] = database.spooled()
    lines = left.read_bytes()
    # The second time is as after a kill between the commit and the file's removal.
    for ending in [b'{"v":1,"kind":"ca', b""]:
        left.write_bytes(lines + ending)
        database.session("next").end()
        assert (sequence(postgres), database.spooled()) == ([1, 2, 3], [])
    assert not re.search(f"{LOST}|records wait in", database.tooltap("score"))

    left.write_bytes(b"\0\0\0\n" + lines)
    assert "damaged" in database.session("next").end()
    assert (sequence(postgres), database.spooled()) == ([1, 2, 3], [])
    assert LOST in database.tooltap("score")


@pytest.mark.parametrize("killed", [False, True])
def test_a_full_spool_loses_records_and_marks_their_run(database: Store, postgres: Postgres, killed: bool) -> None:
    session = database.session("full", "--spool=spool", "--max-spool=8KiB")
    session.call('{"q":"lunch"}')
    wait_for(lambda: sequence(postgres), "the first call")
    postgres.stop()
    for word in ["lunch"] * 100 + ["launch"]:
        session.call(json.dumps({"q": word}))
    assert "--max-spool" in session.log()
    assert 4096 < sum(file.stat().st_size for file in database.spooled()) <= 8192
    if killed:
        session.kill()
    postgres.start()
    if killed:
        database.session("next", "--spool=spool")
    wait_for(lambda: postgres.sql("SELECT fault FROM tooltap.faults"), "a mark")
    assert database.runs("run completed", "--experiment=search-guidance") == ["full None"]


def test_a_spool_with_files_is_not_taken_for_another_database(database: Store, postgres: Postgres) -> None:
    postgres.sql("CREATE DATABASE elsewhere")
    other = ["stdio", f"--trace={postgres.url(database='elsewhere')}", "--spool=spool", "--", "cat"]
    session = database.session("first", "--spool=spool")
    session.call()
    assert f"the spool has files for PostgreSQL at {HOST}:{postgres.port}/tooltap" in database.attempt(*other).stderr
    session.end()
    assert (database.attempt(*other).returncode, sequence(postgres)) == (0, [1])


def test_a_loss_is_remembered_for_as_long_as_its_end_is_young(database: Store, postgres: Postgres) -> None:
    session = database.session("during", "--spool=spool")
    session.call()
    session.end()
    (database.home / "spool/20010203T040506Z-0123456789abcdef-000001.gap").touch()
    postgres.sql("UPDATE tooltap.records SET at = at - interval '1 hour'")
    database.record("gone", "a")
    postgres.sql("UPDATE tooltap.records SET at = at - interval '2 days' WHERE run = 'gone'")
    database.session("keeper", "--spool=spool", "--trace-keep=1d")
    wait_for(lambda: postgres.sql("SELECT run FROM tooltap.runs") == "during", "the old run to expire")
    assert database.runs("run completed") == ["during None"]


def test_bad_urls_and_passwords_stop_start_up_with_the_cause(database: Store, postgres: Postgres) -> None:
    place = f"{HOST}:{postgres.port}"
    with socket.create_server((HOST, 0)) as silent:
        for url, cause in [
            (f"postgres://tooltap:hush@{place}/tooltap", "password authentication failed"),
            (f"postgresql://tooltap@{place}/tooltap?password=hush", "password authentication failed"),
            (postgres.url(password=False), "password missing"),
            (postgres.url(database="absent"), 'database "absent" does not exist'),
            (postgres.url(port=free_port()), "Connection refused"),
            (postgres.url(port=silent.getsockname()[1]) + "?connect_timeout=1", "no answer within 1s"),
            (postgres.url() + "?sslmode=require", "does not support TLS"),
            (postgres.url() + "?sslmode=sure", "sslmode is one of"),
            (postgres.url() + "?colour=red", "unknown option `colour`"),
            (f"postgres://tooltap:hush@hush@{place}/tooltap", "%40"),
            (f"postgres://{place}/tooltap?password=hush@hush", "%40"),
            (f"postgres://{place}/tooltap?password=a&hush=b", "%26"),
            (f"postgres://tooltap:hush@{HOST}:port/tooltap", "port"),
            ("postgres://tooltap:hush@/tooltap", "no host"),
            (f"postgress://tooltap:hush@{place}/tooltap", "postgres://"),
            (f"host={HOST} password=hush", "postgres://"),
            ("user=tooltap password=hush", "postgres://"),
            (f"postgres://tooltap@{place}/tooltap&password=hush", "follows a ?"),
            (f"postgres://{place}/tooltap?user=tooltap;password=hush", "follows a ?"),
            (f"postgres:/tooltap:hush@{place}/tooltap", "postgres://"),
        ]:
            for error in database.start_up(url), database.attempt("score", url).stderr:
                assert cause in error
                assert "hush" not in error
    assert database.spooled() == []
    assert "no proxy has recorded there" in database.attempt("score", database.trace).stderr
    assert database.start_up(f"postgres://{place}/tooltap", PGUSER="tooltap", PGPASSWORD=PASSWORD) == ""


def test_flags_of_the_other_store_are_refused(database: Store) -> None:
    for arguments, cause in [
        (["stdio", "--trace=folder", "--spool=spool", "--", "cat"], "--spool"),
        (["stdio", f"--trace={database.trace}", "--trace-rotate=1MiB", "--", "cat"], "--trace-rotate"),
        (["replay", "--policy=policy.toml", f"--out={database.trace}", "."], "not a URL"),
    ]:
        done = database.attempt(*arguments)
        assert (done.returncode, cause in done.stderr) == (2, True), done.stderr


def test_a_newer_schema_or_another_encoding_is_refused_by_name(database: Store, postgres: Postgres) -> None:
    database.record("first", "a")
    postgres.sql("UPDATE tooltap.version SET version = 2")
    for error in database.start_up(database.trace), database.attempt("score", database.trace).stderr:
        assert "has version 2, and this tooltap knows only version 1" in error
    postgres.sql("CREATE DATABASE latin ENCODING 'LATIN1' TEMPLATE template0")
    assert "encoding is LATIN1" in database.start_up(postgres.url(database="latin"))


def test_roles_need_only_the_rights_that_the_manual_lists(database: Store, postgres: Postgres) -> None:
    def become(role: str, grants: str) -> None:
        postgres.sql(f"CREATE ROLE {role} LOGIN PASSWORD 'p'; {grants.replace('ROLE', role)}")
        database.trace = f"postgres://{role}:p@{HOST}:{postgres.port}/tooltap"

    become("maker", "CREATE SCHEMA tooltap AUTHORIZATION ROLE")
    database.record("first", "a")
    both = "GRANT USAGE ON SCHEMA tooltap TO ROLE; GRANT SELECT ON tooltap.version TO ROLE;"
    become("writer", both + "GRANT INSERT ON tooltap.records TO ROLE")
    database.record("second", "a")
    keeper = database.attempt("stdio", f"--trace={database.trace}", "--trace-keep=1d", "--", "cat")
    assert "--trace-keep cannot delete rows" in keeper.stderr
    become("reader", both + "GRANT SELECT ON tooltap.records TO ROLE")
    assert database.runs("run") == ["first", "second"]
    assert "permission denied for table records" in database.start_up(database.trace)


def test_each_sslmode_checks_what_libpq_checks(tmp_path: Path) -> None:
    ours, other = certificate(tmp_path / "ours", names="DNS:localhost"), certificate(tmp_path / "other")
    with Postgres(password=PASSWORD, tls=ours) as postgres, store_at("", tmp_path) as store:
        by_address = postgres.url().partition("?")[0]
        for query, cause in [
            ("", None),
            ("sslmode=disable", "no encryption"),
            ("sslmode=require", None),
            (f"sslmode=require&sslrootcert={other.ca}", "invalid peer certificate"),
            (f"sslmode=verify-ca&sslrootcert={ours.ca}", None),
            (f"sslmode=verify-ca&sslrootcert={other.ca}", "invalid peer certificate"),
            ("sslmode=verify-ca", "needs sslrootcert"),
            (f"sslmode=verify-full&sslrootcert={ours.ca}", "not valid for name"),
            ("sslmode=verify-full&sslrootcert=absent.pem", "absent.pem"),
        ]:
            error = store.start_up(f"{by_address}?{query}")
            assert cause in error if cause else error == "", (query, error)
        no_name = by_address.replace(f"{HOST}:{postgres.port}", "") + f"?hostaddr={HOST}&port={postgres.port}"
        assert store.start_up(no_name) == ""
        by_name = by_address.replace(HOST, "localhost") + f"?hostaddr={HOST}"
        for ca, is_trusted in [(ours.ca, True), (other.ca, False)]:
            assert (store.start_up(by_name, PGSSLMODE="verify-full", PGSSLROOTCERT=str(ca)) == "") == is_trusted
            assert (store.start_up(by_name + "&sslrootcert=system", SSL_CERT_FILE=str(ca)) == "") == is_trusted
        store.trace = f"{by_name}&sslmode=verify-full&sslrootcert={ours.ca}&channel_binding=require"
        store.record("private", "launch")
        assert store.runs("run completed") == ["private True"]


def test_a_self_signed_authority_as_the_servers_certificate_is_explained(tmp_path: Path) -> None:
    root = certificate(tmp_path).ca
    with Postgres(tls=Certificate(root, root, tmp_path / "ca-key.pem")) as postgres, store_at("", tmp_path) as store:
        assert "basicConstraints=CA:FALSE" in store.start_up(postgres.url())


def test_the_manuals_queries_and_views(database: Store, postgres: Postgres) -> None:
    database.record("one", "lunch", "launch")
    database.record("two", "launch")
    database.record("old", "brunch", arm="other")
    database.tooltap("outcome", "--run=two", "--completed=false", "--trace")
    postgres.sql("UPDATE tooltap.records SET at = at - interval '100 days' WHERE run = 'old'")
    manual = (HERE.parents[1] / "docs/postgres.md").read_text()
    by_arm, searches, export, delete = re.findall(r"(?s)```sql\n(.*?)```", manual)
    assert postgres.sql(by_arm) == "bare|2|3|0\nother|1|1|0"
    assert postgres.sql(searches) == "launch|2\nlunch|1"
    (database.home / "export.jsonl").write_text(postgres.sql(export))
    assert database.attempt("score", "--final", "export.jsonl").stdout in database.tooltap("score", "--final")
    postgres.sql(delete)
    assert database.runs("run") == ["one", "two"]

    views = re.findall(r"(?m)^\| `(\w+)` \| [A-Z][\w ]+ \| (`.*`) \|$", manual)
    assert len(views) == 5
    for view, columns in views:
        postgres.sql(f"SELECT experiment, run, at, {columns.replace('`', '')} FROM tooltap.{view}")

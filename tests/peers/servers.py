"""Real Valkey, PostgreSQL and nginx, each on loopback and in a temporary folder, for the length of a `with` block.

`run` installs them. Nothing here needs pytest or tooltap, so that benchmarks can use it too.
"""

import os
import pwd
import random
import shutil
import signal
import socket
import stat
import subprocess
import tempfile
import time
from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self
from urllib.parse import quote

PREFIX = Path(os.environ.get("PEERS", Path(__file__).resolve().parents[2] / "target/peers")) / "servers"
HOST = "127.0.0.1"


def program(name: str) -> Path:
    # bin/nginx is a wrapper that sets a prefix of its own.
    path = PREFIX / ("sbin" if name == "nginx" else "bin") / name
    if not path.exists():
        raise FileNotFoundError(f"{path} is missing: `tests/peers/run install` installs it")
    return path


def free_port() -> int:
    """A port below those that Linux gives to clients, so that none takes it while its server is stopped."""
    for port in random.SystemRandom().sample(range(15000, 32000), 100):
        with socket.socket() as probe:
            try:
                probe.bind((HOST, port))
            except OSError:
                continue
            return port
    raise OSError("found no free port")


def checked(*command: str | Path, **options: Any) -> str:
    """Gives a command's output, or raises an error that holds what it said."""
    done = subprocess.run(command, capture_output=True, text=True, timeout=120, **options)
    if done.returncode:
        raise RuntimeError(f"{command} ended with {done.returncode}:\n{done.stdout}{done.stderr}")
    return str(done.stdout)


@dataclass(frozen=True)
class Certificate:
    """PEM files: a server's certificate and key, and the root that a client must trust."""

    ca: Path
    cert: Path
    key: Path


def certificate(folder: Path, names: str = f"DNS:localhost,IP:{HOST}") -> Certificate:
    """Makes a new root, and a certificate for `names` under it."""
    folder.mkdir(parents=True, exist_ok=True)
    made, ca_key = Certificate(folder / "ca.pem", folder / "cert.pem", folder / "key.pem"), folder / "ca-key.pem"
    curve = "ec_paramgen_curve:P-256"
    new = [str(program("openssl")), "req", "-x509", "-days", "2", "-noenc", "-newkey", "ec", "-pkeyopt", curve]
    checked(*new, "-subj", "/CN=test root", "-keyout", ca_key, "-out", made.ca)
    checked(
        *new,
        *("-subj", "/CN=test server", "-keyout", made.key, "-out", made.cert, "-CA", made.ca, "-CAkey", ca_key),
        *("-addext", f"subjectAltName={names}", "-addext", "basicConstraints=critical,CA:FALSE"),
    )
    return made


class Running(ABC):
    """Runs for the length of a `with` block, with a temporary folder."""

    folder: Path

    def __enter__(self) -> Self:
        # Not under pytest's folder, which only its owner can enter.
        self.folder = Path(tempfile.mkdtemp(prefix=f"tooltap-{type(self).__name__.lower()}-"))
        try:
            self.prepare()
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()
        shutil.rmtree(self.folder)

    @abstractmethod
    def prepare(self) -> None: ...

    @abstractmethod
    def start(self) -> None: ...

    @abstractmethod
    def stop(self) -> object: ...

    def log(self) -> str:
        return (self.folder / "log").read_text(errors="replace")


class Server(Running):
    """Keeps its port and its data over `stop()` and `start()`."""

    stop_signal = signal.SIGTERM

    def __init__(self, password: str | None, tls: Certificate | None, port: int | None) -> None:
        self.password, self.tls, self.port = password, tls, port or free_port()
        self.process: subprocess.Popen[bytes] | None = None
        self.options: dict[str, Any] = {}

    @abstractmethod
    def command(self) -> list[str | Path]: ...

    def ready(self) -> bool:
        with socket.socket() as probe:
            return probe.connect_ex((HOST, self.port)) == 0

    def start(self) -> None:
        """Returns once the server answers."""
        assert self.process is None, "it is running"
        with (self.folder / "log").open("a") as log:
            self.process = subprocess.Popen(self.command(), stdout=log, stderr=log, cwd=self.folder, **self.options)
        deadline = time.monotonic() + 60
        while not self.ready():
            if self.process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"{type(self).__name__} did not start:\n{self.log()}")
            time.sleep(0.02)

    def stop(self, how: signal.Signals | None = None) -> None:
        """Drops every client and ends the server: in good order, unless `how` names another signal."""
        if process := self.process:
            self.process = None
            process.send_signal(how or self.stop_signal)
            try:
                process.wait(60)
            finally:
                process.kill()

    def _secret(self) -> str:
        return "" if self.password is None else ":" + quote(self.password, safe="")


class Valkey(Server):
    """`arguments` are further ones for valkey-server."""

    def __init__(
        self, *arguments: str, password: str | None = None, tls: Certificate | None = None, port: int | None = None
    ) -> None:
        super().__init__(password, tls, port)
        self.arguments = arguments

    def url(self, *, password: bool = True, port: int | None = None) -> str:
        """`port` is for a relay in front."""
        login = f"{self._secret()}@" if password and self.password else ""
        return f"{'rediss' if self.tls else 'redis'}://{login}{HOST}:{port or self.port}"

    def cli(self, *command: str) -> str:
        tls = ["--tls", "--cacert", str(self.tls.ca)] if self.tls else []
        login = ["--no-auth-warning", "-a", self.password] if self.password else []
        return checked(program("valkey-cli"), "-e", "-h", HOST, "-p", str(self.port), *tls, *login, *command).strip()

    def wipe(self) -> None:
        """Loses the data of a stopped server."""
        assert self.process is None, "it is running"
        shutil.rmtree(self.folder / "data")
        self.prepare()

    def prepare(self) -> None:
        (self.folder / "data").mkdir()

    def command(self) -> list[str | Path]:
        # With a save point, however far off, it saves on the way out and at no other time.
        command: list[str | Path] = [program("valkey-server"), "--save", "86400 1", *self.arguments]
        command += ["--bind", HOST, "--dir", self.folder / "data", "--port", "0" if self.tls else str(self.port)]
        if self.password:
            command += ["--requirepass", self.password]
        if self.tls:
            command += ["--tls-port", str(self.port), "--tls-auth-clients", "no"]
            command += ["--tls-cert-file", self.tls.cert, "--tls-key-file", self.tls.key]
        return command

    def ready(self) -> bool:
        try:
            return super().ready() and self.cli("PING") == "PONG"
        except RuntimeError:
            return False


class Postgres(Server):
    """`user` is the superuser and owns `database`. With `tls`, plain connections are refused.

    `settings` are such as `"fsync=off"`. `stop(signal.SIGQUIT)` is a crash, from which the next start recovers.
    """

    stop_signal = signal.SIGINT

    def __init__(
        self,
        *settings: str,
        password: str | None = None,
        tls: Certificate | None = None,
        port: int | None = None,
        user: str = "tooltap",
        database: str = "tooltap",
    ) -> None:
        super().__init__(password, tls, port)
        self.settings, self.user, self.database = settings, user, database
        self.wrapper: list[str] = []

    def url(self, *, password: bool = True, port: int | None = None, database: str | None = None) -> str:
        """With `tls`, the URL asks for full verification. `port` is for a relay in front."""
        login = self.user + (self._secret() if password else "")
        query = f"?sslmode=verify-full&sslrootcert={quote(str(self.tls.ca))}" if self.tls else ""
        return f"postgres://{login}@{HOST}:{port or self.port}/{database or self.database}{query}"

    def sql(self, statement: str, database: str | None = None) -> str:
        """Gives a line for each row, with `|` between the columns."""
        psql = (program("psql"), "-XAtq", "-v", "ON_ERROR_STOP=1", self.url(database=database))
        return checked(*psql, input=statement).removesuffix("\n")

    def prepare(self) -> None:
        (self.folder / "password").write_text(self.password or "unused")
        (self.folder / "hba.conf").write_text(
            f"{'hostssl' if self.tls else 'host'} all all {HOST}/32 {'scram-sha-256' if self.password else 'trust'}\n"
        )
        if self.tls:
            shutil.copy(self.tls.cert, self.folder / "cert.pem")
            Path(shutil.copy(self.tls.key, self.folder / "key.pem")).chmod(0o600)
        if os.geteuid() == 0:
            self._leave_root()
        data, options = self.folder / "data", {"cwd": self.folder, **self.options}
        initdb = ("--no-sync", "--encoding=UTF8", "--locale=C", "--pwfile=password", f"--username={self.user}")
        checked(*self.wrapper, program("initdb"), *initdb, data, **options)
        single = (program("postgres"), "--single", "-F", "-D", data, "postgres")
        checked(*self.wrapper, *single, input=f'CREATE DATABASE "{self.database}"\n', **options)

    def _leave_root(self) -> None:
        """PostgreSQL does not run as root."""
        nobody = pwd.getpwnam("nobody")
        if all(folder.stat().st_mode & stat.S_IXOTH for folder in [*PREFIX.resolve().parents, *self.folder.parents]):
            for path in [self.folder, *self.folder.iterdir()]:
                os.chown(path, nobody.pw_uid, nobody.pw_gid)
            self.options = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
        else:
            # Another user could not reach a checkout in root's home. In a user namespace we only look like one.
            self.wrapper = ["unshare", f"--map-user={nobody.pw_uid}"]

    def command(self) -> list[str | Path]:
        settings = [f"listen_addresses={HOST}", f"port={self.port}", "unix_socket_directories="]
        settings += [f"hba_file={self.folder}/hba.conf", *self.settings]
        if self.tls:
            settings += ["ssl=on", f"ssl_cert_file={self.folder}/cert.pem", f"ssl_key_file={self.folder}/key.pem"]
        return [*self.wrapper, program("postgres"), "-D", self.folder / "data", *(f"--{each}" for each in settings)]

    def ready(self) -> bool:
        check = (program("pg_isready"), "-q", "-h", HOST, "-p", str(self.port), "-U", self.user, "-d", self.database)
        return subprocess.run(check).returncode == 0


class Nginx(Server):
    """Passes requests to `upstreams` (`host:port`) in turn, and to the next if one refuses the connection.

    `password` asks for basic authentication as `tooltap`. `directives` are further ones for the location. `http`
    stands in place of all that: it is the inside of the `http` block, and must listen on `port`.
    """

    def __init__(
        self,
        *upstreams: str,
        password: str | None = None,
        tls: Certificate | None = None,
        port: int | None = None,
        directives: str = "",
        http: str | None = None,
        workers: int = 1,
    ) -> None:
        super().__init__(password, tls, port)
        self.upstreams, self.directives, self.http, self.workers = upstreams, directives, http, workers

    def url(self) -> str:
        return f"{'https' if self.tls else 'http'}://{HOST}:{self.port}"

    def served(self) -> list[str]:
        """For each finished request, the upstream that had it last."""
        return [line.split()[-1] for line in (self.folder / "served").read_text().splitlines()]

    def prepare(self) -> None:
        temporary = "".join(
            f"{kind}_temp_path {kind};" for kind in ("client_body", "proxy", "fastcgi", "scgi", "uwsgi")
        )
        # Workers of a root master would become `nobody`, who cannot enter the folder.
        (self.folder / "nginx.conf").write_text(f"""
            {"user root root;" if os.geteuid() == 0 else ""}
            daemon off; pid pid; worker_processes {self.workers};
            events {{ worker_connections 4096; }}
            http {{
                {temporary}
                log_format served $upstream_addr;
                access_log served served;
                {self.http or self._balancer()}
            }}""")

    def _balancer(self) -> str:
        tls = f"ssl_certificate {self.tls.cert}; ssl_certificate_key {self.tls.key};" if self.tls else ""
        login = ""
        if self.password:
            (self.folder / "users").write_text(f"tooltap:{{PLAIN}}{self.password}\n")
            login = "auth_basic tooltap; auth_basic_user_file users;"
        return f"""
            upstream pool {{ {"".join(f"server {each} max_fails=0;" for each in self.upstreams)} keepalive 64; }}
            server {{
                listen {HOST}:{self.port} {"ssl" if self.tls else ""};
                {tls} {login}
                client_max_body_size 0;
                location / {{
                    proxy_pass http://pool;
                    proxy_http_version 1.1;
                    proxy_set_header Connection "";
                    proxy_set_header Host $http_host;
                    proxy_buffering off;
                    {self.directives}
                }}
            }}"""

    def command(self) -> list[str | Path]:
        return [program("nginx"), "-p", self.folder, "-c", "nginx.conf", "-e", "stderr"]

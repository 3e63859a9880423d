"""tooltap and its peers, each in front of one upstream for the length of a `with` block."""

import os
import re
import socket
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from subprocess import PIPE

from cases import GUIDANCE, Policy
from driver import LOAD, Target
from processes import INSTALLED, Process, children, read_line, require, running
from recorded import records, require_each_call_once

from servers import HOST, Certificate, Nginx, free_port

CORES = len(os.sched_getaffinity(0))
NGINX = INSTALLED / "nginx/usr/sbin/nginx"
MITMDUMP = INSTALLED / "mitmproxy/bin/mitmdump"


def wait_until(condition: Callable[[], object], process: Process, log: Path) -> None:
    deadline = time.monotonic() + 60
    while not condition():
        require(process.poll() is None and time.monotonic() < deadline, f"a proxy did not start: {log.read_text()}")
        time.sleep(0.02)


@contextmanager
def serve(binary: Path, upstream: str, policy: Policy, *flags: str | Path) -> Iterator[Target]:
    """`flags` must say where the trace goes."""
    command = (binary, "serve", "--listen", f"{HOST}:0", "--upstream", f"http://{upstream}/mcp", *policy.arguments())
    with tempfile.NamedTemporaryFile() as file, running(*command, *flags, stderr=file) as process:
        log, listening = Path(file.name), re.compile(r"listening on https?://([0-9.:]+),")
        wait_until(lambda: listening.search(log.read_text()), process, log)
        try:
            yield Target({"address": listening.findall(log.read_text())[0]}, policy.treatment, [process.pid])
        except SystemExit as failure:
            raise SystemExit(f"{failure}\ntooltap said:\n{log.read_text()[-2000:]}") from None


@contextmanager
def tooltap(
    binary: Path, upstream: str, policy: Policy, *flags: str | Path, tls: Certificate | None = None
) -> Iterator[Target]:
    """Records into files, which are checked at the end."""
    with tempfile.TemporaryDirectory() as trace:
        secure = ("--tls-cert", tls.cert, "--tls-key", tls.key) if tls else ()
        with serve(binary, upstream, policy, "--trace", trace, *secure, *flags) as target:
            target.where["ca"] = tls and tls.ca
            yield target
        require_each_call_once(records(Path(trace)), target.calls)


@contextmanager
def hyper(upstream: str) -> Iterator[Target]:
    with tempfile.NamedTemporaryFile() as file, running(LOAD, "forward", upstream, file.name, stdout=PIPE) as process:
        yield Target({"address": read_line(process)}, {}, [process.pid])


class DebianNginx(Nginx):
    def command(self) -> list[str | Path]:
        return [NGINX, *super().command()[1:]]


@contextmanager
def nginx(upstream: str, tls: Certificate | None) -> Iterator[Target]:
    """Forwards, and does nothing else."""
    port = free_port()
    secure = f"ssl_protocols TLSv1.3; ssl_certificate {tls.cert}; ssl_certificate_key {tls.key};" if tls else ""
    # Unbuffered, an answer passes through one buffer and never reaches the disk. That is nginx at its cheapest:
    # buffering in memory doubles its CPU at 1 MiB, a smaller buffer costs more there, and a larger one no less.
    # Without reuseport, one worker tends to take every connection.
    http = f"""
        access_log off;
        keepalive_requests 1000000000;
        upstream pool {{ server {upstream}; keepalive 64; keepalive_requests 1000000000; keepalive_timeout 1h; }}
        server {{
            listen {HOST}:{port} reuseport {"ssl" if tls else ""};
            {secure}
            location / {{
                proxy_pass http://pool;
                proxy_http_version 1.1;
                proxy_set_header Connection "";
                proxy_buffering off;
                proxy_buffer_size 256k;
                proxy_buffers 4 256k;
            }}
        }}"""
    with DebianNginx(port=port, http=http, workers=CORES) as server:
        master = server.process
        assert master
        deadline = time.monotonic() + 10
        while len(workers := children(master.pid)) < CORES:
            require(time.monotonic() < deadline, f"nginx has {len(workers)} workers: {server.log()}")
            time.sleep(0.02)
        yield Target({"address": f"{HOST}:{port}", "ca": tls and tls.ca}, {}, [master.pid, *workers])


@contextmanager
def mitmproxy(upstream: str, tls: Certificate | None) -> Iterator[Target]:
    """Adds the same sentence as the headline case, whatever tooltap's policy is, and records nothing."""
    port = free_port()

    def listening() -> bool:
        with socket.socket() as probe:
            return probe.connect_ex((HOST, port)) == 0

    with tempfile.TemporaryDirectory() as folder, (log := Path(folder, "log")).open("w") as output:
        command: list[str | Path] = [MITMDUMP, "--quiet", "--mode", f"reverse:http://{upstream}@{HOST}:{port}"]
        command += ["--set", f"confdir={folder}", "--scripts", Path(__file__).with_name("mitm_guidance.py")]
        if tls:
            (both := Path(folder, "both.pem")).write_text(tls.key.read_text() + tls.cert.read_text())
            command += ["--certs", both]
        with running(*command, stdout=output, stderr=output) as process:
            wait_until(listening, process, log)
            yield Target({"address": f"{HOST}:{port}", "ca": tls and tls.ca}, GUIDANCE.treatment, [process.pid])

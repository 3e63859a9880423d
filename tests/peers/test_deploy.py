"""Each file of deploy/ before its own tool, and against the others."""

import re
import subprocess
import tomllib
from pathlib import Path

import pytest

from deployed import COMPOSE, DEPLOY, ROOT, SECRETS, UNIT, compose, flag, instruction, manifests, settings
from harness import TOOLTAP
from servers import checked

VARIABLES = SECRETS | {"TOOLTAP_UPSTREAM": "http://tools:3000/mcp", "TOOLTAP_POLICY_DIR": "/policy"}


def seconds(time: str) -> int:
    return int(time.removesuffix("s"))


def test_the_dockerfile_and_its_script_pass_their_linters() -> None:
    assert checked("hadolint", "--failure-threshold=style", DEPLOY / "Dockerfile") == ""
    assert checked("shellcheck", DEPLOY / "image-root") == ""


def test_the_builder_has_our_rust_and_every_file_that_the_build_reads() -> None:
    dockerfile, cargo = (DEPLOY / "Dockerfile").read_text(), tomllib.loads((ROOT / "Cargo.toml").read_text())
    assert f"FROM rust:{cargo['package']['rust-version']}-" in dockerfile

    sent = [ROOT / path for path in re.findall(r"(?m)^!(.+)", (ROOT / ".dockerignore").read_text())]
    read = [ROOT / name for name in ("Cargo.toml", "Cargo.lock", "src", "deploy/image-root")]
    read += [*ROOT.glob("build.rs"), *ROOT.glob(".cargo/*")]
    # Cargo refuses a manifest that names a target whose file is missing, even one that it does not build.
    read += [ROOT / folder for kind, folder in [("bench", "benches"), ("test", "tests")] if kind in cargo]
    included = [
        (source.parent / path).resolve()
        for source in ROOT.glob("src/**/*.rs")
        for path in re.findall(r'include_(?:str|bytes)!\("([^"]+)"\)', source.read_text())
    ]
    assert included
    assert [path for path in read + included if not any(path.is_relative_to(each) for each in sent)] == []


@pytest.mark.parametrize("missing", VARIABLES)
def test_compose_has_no_default_for_a_secret_or_a_setting_that_it_needs(missing: str) -> None:
    with pytest.raises(RuntimeError, match=missing):
        compose({name: value for name, value in VARIABLES.items() if name != missing})


def test_compose_publishes_only_on_loopback_and_waits_out_a_drain() -> None:
    services = compose(VARIABLES)
    published = {name: service.get("ports", []) for name, service in services.items()}
    assert {port["host_ip"] for ports in published.values() for port in ports} == {"127.0.0.1"}
    assert published["valkey"] == published["postgres"] == []
    assert f"listen 0.0.0.0:{published['nginx'][0]['target']};" in COMPOSE.with_name("nginx.conf").read_text()

    for name in ("tooltap-1", "tooltap-2"):
        command, [admin] = services[name]["command"], published[name]
        assert seconds(services[name]["stop_grace_period"]) > seconds(flag(command, "drain"))
        assert flag(command, "admin-listen").endswith(f":{admin['target']}")
        assert f'"127.0.0.1:{admin["published"]}"' in (DEPLOY / "prometheus/prometheus.yml").read_text()
        assert Path(services[name]["build"]["context"], services[name]["build"]["dockerfile"]).is_file()


@pytest.mark.parametrize("version", ["1.30", "1.37"])
def test_the_manifests_fit_the_schemas_of_kubernetes(version: str) -> None:
    files = sorted(DEPLOY.glob("kubernetes/*.yaml"))
    said = checked("kubernetes-validate", "--strict", "-k", version, *files)
    # It only warns of a kind that it does not know.
    assert said.count(" passed ") == sum(len(manifests(file.stem)) for file in files) > 0


@pytest.mark.parametrize("name", ["gateway", "sidecar"])
def test_a_manifest_agrees_with_itself_and_with_the_image(name: str) -> None:
    workload, *others = manifests(name)
    template = workload["spec"]["template"]
    pod, [container] = template["spec"], template["spec"]["containers"]
    args, ports = container["args"], {port["name"]: port["containerPort"] for port in container["ports"]}
    assert [flag(args, "listen"), flag(args, "admin-listen")] == [f"0.0.0.0:{ports[it]}" for it in ("mcp", "admin")]
    for each in (workload, *others):
        selector = each["spec"]["selector"]
        assert selector.get("matchLabels", selector) == template["metadata"]["labels"]
    services = {each["spec"]["ports"][0]["targetPort"]: each["metadata"]["name"] for each in others[:2]}
    assert services == {"mcp": flag(args, "allow-host"), "admin": workload["spec"]["serviceName"]}

    volumes = [each["name"] for each in pod["volumes"]]
    volumes += [each["metadata"]["name"] for each in workload["spec"]["volumeClaimTemplates"]]
    assert volumes == [mount["name"] for mount in container["volumeMounts"]]
    stopping = container["lifecycle"]["preStop"]["sleep"]["seconds"] + seconds(flag(args, "drain"))
    assert pod["terminationGracePeriodSeconds"] > stopping
    assert all("secretKeyRef" in variable["valueFrom"] for variable in container["env"])
    assert "{runAsUser}:{runAsGroup}".format(**pod["securityContext"]) == instruction("USER") != "0:0"
    assert container["image"] == checked(TOOLTAP, "--version").strip().replace(" ", ":")


def test_the_unit_is_sound_and_hardened(tmp_path: Path) -> None:
    unit = tmp_path / UNIT.name
    unit.write_text(UNIT.read_text().replace("/usr/local/bin/tooltap", TOOLTAP))
    # A misspelt key is only a warning.
    verified = subprocess.run(["systemd-analyze", "verify", unit], capture_output=True, text=True, timeout=60)
    assert (verified.returncode, verified.stdout + verified.stderr) == (0, "")
    [exposure] = re.findall(r"level for \S+ ([\d.]+)", checked("systemd-analyze", "security", "--offline=true", unit))
    assert float(exposure) <= 1.5
    assert int(settings("TimeoutStopSec")[0]) > seconds(flag(settings("ExecStart")[0].split(), "drain"))


def test_every_alert_passes_a_test_of_its_own_and_is_documented() -> None:
    folder = DEPLOY / "prometheus"
    checked("promtool", "check", "config", "--syntax-only", folder / "prometheus.yml")
    checked("promtool", "check", "rules", "--lint-fatal", folder / "alerts.yml")
    checked("promtool", "test", "rules", folder / "alerts_test.yml")
    files = (folder / "alerts.yml", folder / "alerts_test.yml", ROOT / "docs/deploy.md")
    defined, tested, documented = (set(re.findall(r"\bTooltap[A-Z]\w+", file.read_text())) for file in files)
    assert defined == tested == documented

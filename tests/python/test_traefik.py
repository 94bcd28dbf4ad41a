"""Real Traefik, with the configuration that docs/proxies.md shows."""

import json
import os
import re
import socket
import subprocess

from conftest import ROOT
from terminal import until


def certificate(firm, file, name):
    make = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext basicConstraints=CA:FALSE"
    flags = ["-addext", f"subjectAltName=DNS:{name}", "-keyout", f"{file}.key", "-out", f"{file}.crt"]
    subprocess.run([*make.split(), *flags], cwd=firm.folder, check=True, capture_output=True)


def go_through_traefik(firm):
    """Starts it before the firm's server, and points the firm's commands at it."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    page = (ROOT / "docs/proxies.md").read_text()
    for shown, here in {
        '":443"': f"127.0.0.1:{port}",
        "skills.example.com": "localhost",
        "10.0.0.5:7420": firm.env["SKILLDESK_SERVER"].removeprefix("http://"),
        "/etc/skilldesk": str(firm.folder),
    }.items():
        page = page.replace(shown, here)
    static, routes = re.findall(r"```yaml\n(.*?)```", page, re.DOTALL)
    (firm.folder / "traefik.yaml").write_text(static + "global: {checkNewVersion: false}\n")
    (firm.folder / "routes.yaml").write_text(routes)
    traefik = subprocess.Popen(["traefik", f"--configFile={firm.folder / 'traefik.yaml'}"])
    firm.cleanup.callback(traefik.wait)
    firm.cleanup.callback(traefik.kill)
    firm.env |= {"SKILLDESK_SERVER": f"https://localhost:{port}", "SKILLDESK_CA": str(firm.folder / "proxy.crt")}
    until(lambda: firm.spawn("whoami").wait() == 0, "Traefik to load its routes")


def test_a_large_install_and_a_confirmed_revocation_pass_through(unstarted):
    firm = unstarted
    certificate(firm, "ca", "skilldesk.internal")
    certificate(firm, "proxy", "localhost")
    firm.serve_guarded("--tls-cert=ca.crt", "--tls-key=ca.key")
    go_through_traefik(firm)

    table = os.urandom(3 << 20)
    (firm.folder / "uploads/roll").mkdir(parents=True)
    (firm.folder / "uploads/roll/table.bin").write_bytes(table)
    firm.install("roll", "Roll it.")
    sync = firm.spawn("sync", "skills", "--desk=fx", "--no-cache", "--json", stdout=subprocess.PIPE)
    assert "roll" in json.loads(sync.stdout.readline())["written"]
    assert (firm.folder / "skills/roll/table.bin").read_bytes() == table
    firm.run("revoke", "roll", "--wait")
    assert not (firm.folder / "skills/roll").exists()

"""Stands in for a kubelet: runs a rendered container's arguments, variables and mounts on the real binary."""

import base64
import json
import os
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from charts import ROOT, Object, attempt, every, one, pod_of, run, server_of
from sandbox import Network, Process

BINARY = Path(os.environ.get("SKILLDESK_BINARY", ROOT / "target/debug/skilldesk")).resolve()
HOST = "skilldesk.desks.svc"


def entrypoint() -> list[str]:
    lines = (ROOT / "deploy/Dockerfile").read_text().splitlines()
    return next(json.loads(line.split(maxsplit=1)[1]) for line in lines if line.startswith("ENTRYPOINT"))


def certificates(folder: Path, *names: str) -> dict[str, str]:
    """A new CA and a certificate from it, as a TLS Secret has them."""
    folder = Path(tempfile.mkdtemp(dir=folder))
    new = ["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-days", "2"]
    run(*new, "-keyout", "ca.key", "-out", "ca.crt", "-subj", "/CN=ca", cwd=folder)
    alternatives = ",".join(f"DNS:{name}" for name in names)
    extensions = ["-addext", "basicConstraints=CA:FALSE", "-addext", f"subjectAltName={alternatives}"]
    signed = ["-CA", "ca.crt", "-CAkey", "ca.key", "-subj", "/CN=leaf", *extensions]
    run(*new, "-keyout", "tls.key", "-out", "tls.crt", *signed, cwd=folder)
    return {name: (folder / name).read_text() for name in ("ca.crt", "tls.crt", "tls.key")}


def swap(link: Path, target: str) -> None:
    draft = link.with_name("..draft")
    draft.symlink_to(target)
    draft.replace(link)


def project(folder: Path, files: dict[str, str]) -> None:
    """Lays files out, or replaces them, as in a Secret's or a ConfigMap's volume."""
    version = Path(tempfile.mkdtemp(prefix="..", dir=folder))
    for path, content in files.items():
        (version / path).parent.mkdir(exist_ok=True)
        (version / path).write_text(content)
    swap(folder / "..data", version.name)
    for top in version.iterdir():
        if not (folder / top.name).is_symlink():
            (folder / top.name).symlink_to(f"..data/{top.name}")


class Node:
    def __init__(self, network: Network) -> None:
        self.network, self.folder = network, network.folder
        self.secrets: dict[str, dict[str, str]] = {}
        self.config_maps: dict[str, dict[str, str]] = {}
        self.projected: list[tuple[Path, dict[str, str], list[Object]]] = []
        (self.folder / "hosts").write_text(f"127.0.0.1 localhost {HOST} database\n")

    def volume(self, name: str) -> Path:
        """A claim's folder, or an emptyDir's."""
        folder = self.folder / "volumes" / name
        (folder / "lost+found").mkdir(parents=True, exist_ok=True)
        return folder

    def refresh(self) -> None:
        """Brings the mounted Secrets and ConfigMaps up to date."""
        for folder, data, items in self.projected:
            project(folder, {item["path"]: data[item["key"]] for item in items})

    def source(self, volume: Object) -> Path:
        if "emptyDir" in volume:
            return self.volume(volume["name"])
        if claim := volume.get("persistentVolumeClaim"):
            return self.volume(claim["claimName"])
        if spec := volume.get("secret"):
            data = self.secrets[spec["secretName"]]
        else:
            spec = volume["configMap"]
            data = self.config_maps[spec["name"]]
        folder = Path(tempfile.mkdtemp(dir=self.folder))
        self.projected.append((folder, data, spec["items"]))
        self.refresh()
        return folder

    def start(self, objects: list[Object], *kinds: str) -> Process:
        """Starts the first container of the one workload of these kinds, on a read-only root with only libraries."""
        for secret in every(objects, "Secret"):
            data = {key: base64.b64decode(value).decode() for key, value in secret["data"].items()}
            self.secrets.setdefault(secret["metadata"]["name"], data)
        pod = pod_of(one(objects, *kinds))["spec"]
        container = pod["containers"][0]
        assert "command" not in container and "initContainers" not in pod

        options: list[str | Path] = ["--clearenv", "--proc", "/proc", "--dev", "/dev"]
        options += ["--ro-bind", BINARY, entrypoint()[0], "--ro-bind", self.folder / "hosts", "/etc/hosts"]
        for libraries in ("/lib", "/lib64", "/usr/lib", "/usr/lib64"):
            options += ["--ro-bind-try", libraries, libraries]
        for variable in container["env"]:
            secret = variable.get("valueFrom", {}).get("secretKeyRef")
            value = self.secrets[secret["name"]][secret["key"]] if secret else variable["value"]
            options += ["--setenv", variable["name"], value]
        volumes = {volume["name"]: volume for volume in pod["volumes"]}
        for mount in container["volumeMounts"]:
            bind = "--ro-bind" if mount.get("readOnly") else "--bind"
            options += [bind, self.source(volumes[mount["name"]]), mount["mountPath"]]
        options += ["--remount-ro", "/", "--chdir", "/"]
        user = pod["securityContext"]["runAsUser"]
        return self.network.start(*options, *entrypoint(), *container["args"], user=user)

    def serve(self, objects: list[Object]) -> "Server":
        server = Server(self, objects)
        server.process.until(lambda: server.probe("readinessProbe") == 200)
        return server


class Server:
    """A server's pod, and an admin who calls it through its Service's port."""

    def __init__(self, node: Node, objects: list[Object]) -> None:
        self.node, self.process = node, node.start(objects, "StatefulSet", "Deployment")
        pod = pod_of(server_of(objects))["spec"]
        self.container = pod["containers"][0]
        self.ports = {port["name"]: port["containerPort"] for port in self.container["ports"]}
        self.secrets = {volume["name"]: volume["secret"] for volume in pod["volumes"] if "secret" in volume}
        services = [port for service in every(objects, "Service") for port in service["spec"]["ports"]]
        self.targets = {port["name"]: self.ports[port["targetPort"]] for port in services}

    def probe(self, name: str) -> int:
        request = self.container[name]["httpGet"]
        return self.node.network.get(self.ports[request["port"]], request["path"])[0]

    def metrics(self) -> str:
        status, text = self.node.network.get(self.targets["metrics"], "/metrics")
        assert status == 200
        return text

    def samples(self) -> dict[str, float]:
        lines = [line.rsplit(" ", 1) for line in self.metrics().splitlines() if line and not line.startswith("#")]
        return {series: float(value) for series, value in lines}

    def attempt(self, *arguments: str, **variables: str) -> subprocess.CompletedProcess[str]:
        admin, tls = self.secrets["admin"], self.secrets.get("tls")
        env = {
            "PATH": os.environ["PATH"],
            "SKILLDESK_SERVER": f"{'https' if tls else 'http'}://localhost:{self.targets['grpc']}",
            "SKILLDESK_TOKEN": self.node.secrets[admin["secretName"]][admin["items"][0]["key"]],
            "SKILLDESK_CACHE": str(self.node.folder / "cache"),
            "SKILLDESK_TIMEOUT": "60",
        }
        files = {"SKILLDESK_CA": "ca.crt"} if tls else {}
        if "client-ca" in self.secrets:
            files |= {"SKILLDESK_CERT": "tls.crt", "SKILLDESK_KEY": "tls.key"}
        for variable, name in files.items():
            (self.node.folder / name).write_text(self.node.secrets[self.secrets["tls"]["secretName"]][name])
            env[variable] = str(self.node.folder / name)
        return attempt(*self.node.network.enter, BINARY, *arguments, env=env | variables)

    def call(self, *arguments: str) -> str:
        done = self.attempt(*arguments)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def json(self, *arguments: str) -> Any:
        return json.loads(self.call(*arguments, "--json"))

    def stop(self) -> None:
        self.process.terminate()
        self.process.finish()

"""The manifests against a real kube-apiserver. It has no node, so no pod runs."""

import json
import os
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

import pytest
import yaml
from charts import BACKUP, CHART, KUSTOMIZE, MODES, POSTGRES, Object, attempt, flags, pod_of, run
from sandbox import Network

WORKLOADS = "statefulsets,deployments,cronjobs,jobs"


class Cluster:
    def __init__(self, network: Network) -> None:
        folder, self.enter = network.folder, network.enter
        run("openssl", "genrsa", "-out", folder / "accounts.key", "2048")
        (folder / "tokens.csv").write_text("tester,tester,1,system:masters\n")
        etcd = network.daemon("etcd", "--data-dir", folder / "etcd", "--unsafe-no-fsync")
        etcd.until(lambda: network.get(2379, "/health")[0] == 200)
        server = network.daemon(
            "kube-apiserver",
            "--etcd-servers=http://127.0.0.1:2379",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            "--secure-port=6443",
            f"--cert-dir={folder}",
            "--service-cluster-ip-range=10.0.0.0/24",
            "--service-account-issuer=https://issuer.example",
            f"--service-account-key-file={folder}/accounts.key",
            f"--service-account-signing-key-file={folder}/accounts.key",
            f"--token-auth-file={folder}/tokens.csv",
        )
        address = {"server": "https://127.0.0.1:6443", "certificate-authority": f"{folder}/apiserver.crt"}
        config = {
            "clusters": [{"name": "test", "cluster": address}],
            "users": [{"name": "test", "user": {"token": "tester"}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "current-context": "test",
        }
        (folder / "config").write_text(yaml.safe_dump(config))
        (folder / "config").chmod(0o600)
        self.env = {"PATH": os.environ["PATH"], "HOME": str(folder), "KUBECONFIG": str(folder / "config")}
        server.until(lambda: self.attempt("kubectl", "get", "--raw=/readyz").returncode == 0)
        self.create([definition("ServiceMonitor"), definition("PrometheusRule")])
        # `kubectl wait` fails on a definition that has no status yet, and discovery comes later still.
        server.until(lambda: self.attempt("kubectl", "get", "servicemonitors,prometheusrules").returncode == 0)

    def attempt(self, *command: str | Path, text: str = "") -> subprocess.CompletedProcess[str]:
        return attempt(*self.enter, *command, env=self.env, input=text)

    def run(self, *command: str | Path, text: str = "") -> str:
        done = self.attempt(*command, text=text)
        assert done.returncode == 0, done.stderr
        assert "warning" not in done.stderr.lower()
        return done.stdout

    def create(self, objects: list[Object]) -> None:
        self.run("kubectl", "create", "--filename=-", text=yaml.safe_dump_all(objects))

    def get(self, namespace: str, kinds: str) -> list[Object]:
        return json.loads(self.run("kubectl", "get", kinds, f"--namespace={namespace}", "--output=json"))["items"]

    def restricted(self, name: str) -> None:
        labels = {f"pod-security.kubernetes.io/{mode}": "restricted" for mode in ("enforce", "warn")}
        self.create([{"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels}}])

    def install(self, namespace: str, *settings: str, release: str = "skilldesk") -> None:
        self.run("helm", "upgrade", "--install", release, CHART, f"--namespace={namespace}", *flags(*settings))
        # Helm lets an unknown field through, and kubectl does not.
        manifest = self.run("helm", "get", "manifest", release, f"--namespace={namespace}")
        strictly = ["--server-side", "--force-conflicts", "--dry-run=server", "--validate=strict"]
        self.run("kubectl", "apply", *strictly, "--filename=-", text=manifest)

    def pods(self, namespace: str) -> list[Object]:
        """One from each template. The profile is enforced on pods alone."""
        pods = [{"apiVersion": "v1", "kind": "Pod", **pod_of(workload)} for workload in self.get(namespace, WORKLOADS)]
        assert pods
        for pod in pods:
            pod["metadata"] |= {"generateName": "pod-", "namespace": namespace}
        return pods


def definition(kind: str) -> Object:
    """Stands in for one of the Prometheus operator's, and takes any spec."""
    group, plural = "monitoring.coreos.com", f"{kind.lower()}s"
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.{group}"},
        "spec": {
            "group": group,
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural},
            "versions": [{"name": "v1", "served": True, "storage": True, "schema": schema}],
        },
    }


@pytest.fixture(scope="module")
def cluster(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Cluster]:
    with ExitStack() as cleanup:
        yield Cluster(Network(tmp_path_factory.mktemp("cluster"), cleanup))


@pytest.mark.parametrize("mode", MODES)
def test_each_mode_installs_and_its_pods_are_admitted(cluster: Cluster, mode: str) -> None:
    cluster.restricted(mode)
    cluster.install(mode, *MODES[mode])
    cluster.create(cluster.pods(mode))


def test_the_profile_is_enforced(cluster: Cluster) -> None:
    cluster.restricted("lax")
    cluster.install("lax")
    (pod,) = cluster.pods("lax")
    del pod["spec"]["securityContext"]["runAsNonRoot"]
    assert "violates PodSecurity" in cluster.attempt("kubectl", "create", "--filename=-", text=json.dumps(pod)).stderr


def test_the_longest_release_name_installs(cluster: Cluster) -> None:
    cluster.restricted("long")
    cluster.install("long", BACKUP, "restore.file=a.backup", release="x" * 53)


def test_upgrades_through_a_restore_and_a_move_keep_the_secrets_and_the_claims(cluster: Cluster) -> None:
    def secrets() -> Object:
        made = [each for each in cluster.get("move", "secrets") if not each["type"].startswith("helm.sh/")]
        return {each["metadata"]["name"]: each["data"] for each in made}

    cluster.restricted("move")
    cluster.install("move", BACKUP)
    first = secrets()
    assert first.keys() == {"skilldesk-admin", "skilldesk-tls"}
    cluster.install("move", BACKUP, "store.sled.claim=second,restore.file=mistyped.backup")
    cluster.install("move", BACKUP, "store.sled.claim=second,restore.file=a.backup")
    cluster.install("move", BACKUP, "store.sled.claim=second,image.tag=next")
    cluster.install("move", BACKUP, POSTGRES, "restore.file=b.backup")
    cluster.install("move", BACKUP, POSTGRES)
    assert [each["kind"] for each in cluster.get("move", WORKLOADS)] == ["Deployment", "CronJob"]
    cluster.run("helm", "uninstall", "skilldesk", "--namespace=move")
    assert secrets() == first
    claims = {each["metadata"]["name"]: each["metadata"] for each in cluster.get("move", "persistentvolumeclaims")}
    assert claims.keys() == {"skilldesk-data", "second"}
    assert not any("deletionTimestamp" in claim for claim in claims.values())


@pytest.mark.parametrize("store", ["sled", "postgres"])
def test_the_kustomize_output_applies_and_its_pods_are_admitted(cluster: Cluster, store: str, tmp_path: Path) -> None:
    namespace = f"plain-{store}"
    cluster.restricted(namespace)
    shutil.copytree(KUSTOMIZE, tmp_path, dirs_exist_ok=True)
    overlay = {
        "namespace": namespace,
        "resources": [store, "backup", "monitoring"],
        "images": [{"name": "skilldesk", "newName": "registry.example/skilldesk"}],
    }
    (tmp_path / "kustomization.yaml").write_text(yaml.safe_dump(overlay))
    cluster.run("kubectl", "apply", "--validate=strict", "--kustomize", tmp_path)
    pods = cluster.pods(namespace)
    assert {pod["spec"]["containers"][0]["image"].split(":")[0] for pod in pods} == {"registry.example/skilldesk"}
    cluster.create(pods)

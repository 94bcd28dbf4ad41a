# docs/operations.md shows these in use. Each Secret, ConfigMap and claim is in the release's namespace.

image:
  # Required: where you pushed the image that deploy/Dockerfile builds.
  repository: ""
  # The chart's appVersion if empty.
  tag: ""
  # sha256:..., which beats the tag.
  digest: ""
  pullPolicy: IfNotPresent
  # Names of Secrets.
  pullSecrets: []

# If null, 1 on sled, which can have no more, and 3 on PostgreSQL.
replicas: null

store:
  # sled or postgres.
  kind: sled
  sled:
    # The claim's name; NAME-data if empty. Helm never deletes it.
    claim: ""
    # False uses a claim that exists.
    create: true
    size: 10Gi
    # The cluster's default if empty. It must honour fsync and file locks.
    storageClass: ""
  postgres:
    # A Secret with postgres://USER:PASSWORD@HOST/DATABASE under this key.
    secret: ""
    key: url
    # A Secret with the database's ca.crt. End the URL with ?sslrootcert=/etc/skilldesk/postgres/ca.crt.
    caSecret: ""
    # Each replica's pool. It has one more connection, for LISTEN.
    connections: 8

# The root key. It works whether or not identity is set.
adminToken:
  # A Secret with a token of at least 32 characters under this key. If empty, Helm makes NAME-admin once. Name one
  # wherever the chart is rendered without a cluster, as by Argo CD, or each rendering has a new token.
  secret: ""
  key: token

# Whose JWTs the server trusts. A change to the issuers or their files needs no restart.
identity:
  # The identity file's list, as docs/identity.md describes it.
  issuers: []
  # The text of each file that an issuer names, such as a CA or a key set, by its name.
  files: {}
  # In place of those two: a ConfigMap with the key identity.yaml, and a key for each file that it names.
  configMap: ""
  # A Secret with more such files, as for an issuer's token-file.
  secret: ""
  # To trust this cluster's service accounts: adds the files cluster/ca.crt and cluster/token, with which the server
  # reads the API server's keys. The chart gives that token no role.
  clusterKeys: false

# Signs the ledger, as docs/evidence.md describes.
signingKey:
  # A Secret with an Ed25519 private key in PEM under this key. If empty, the server makes one and keeps it in the
  # store, where whoever can read the store has it too.
  secret: ""
  key: key.pem

webhooks:
  # A Secret with the key webhooks.yaml, as docs/webhooks.md describes it, and a key for each file that it names.
  # A change to it needs no restart.
  secret: ""

# For search by meaning, as docs/search.md describes. Skills' texts and queries are sent to this service.
embeddings:
  # The base of an API like OpenAI's, such as https://models.example/v1. If empty, searches go by words.
  url: ""
  # The model's name there.
  model: ""
  # A Secret with the service's key under this key, if it wants one. A change to it needs no restart.
  secret: ""
  key: key
  # Allows an http URL, over which the texts and the key go unencrypted. So does tls.enabled: false.
  allowHttp: false

tls:
  # False is for a mesh that ends TLS.
  enabled: true
  # A Secret with tls.crt and tls.key. If empty, Helm makes NAME-tls once, with a CA of its own, for a year.
  # Name one wherever the chart is rendered without a cluster.
  secret: ""
  # The key in that Secret with the CA that the backup job trusts. If empty, it trusts the public CAs.
  caKey: ca.crt
  # More DNS names for the certificate that Helm makes.
  extraNames: []
  # A Secret with a ca.crt. Each client must then present a certificate that it has signed.
  clientCaSecret: ""

skills:
  # git, configMap, volume, or none for uploaded and desks' own skills alone.
  source: none
  # skills for a folder of skills, or workspace for one with shared/skills/installed/ in it.
  layout: skills
  # That folder, inside the source.
  path: ""
  git:
    repository: ""
    # A branch, a tag or a commit.
    ref: HEAD
    period: 10s
    # For HTTPS: a Secret with username and password.
    passwordSecret: ""
    # For SSH: a Secret with ssh-privatekey and known_hosts.
    sshSecret: ""
    image: registry.k8s.io/git-sync/git-sync:v4.7.1
    extraArgs: []
    resources:
      requests: {cpu: 10m, memory: 64Mi}
      limits: {memory: 512Mi}
  configMap:
    name: ""
    # A key cannot have a slash, so give each its path: [{key: hedge, path: hedge/SKILL.md}].
    items: []
  volume:
    # Mounted read-only by every replica.
    claim: ""

backup:
  enabled: false
  # A claim that exists, on storage that does not fail together with the store's.
  claim: ""
  # In UTC.
  schedule: "17 */6 * * *"
  keep: 28
  # A Secret with an auditor's token under the key token. If empty, the job has the root key.
  tokenSecret: ""
  # With tls.clientCaSecret: a Secret with the job's tls.crt and tls.key.
  clientCertSecret: ""
  # A URL whose host the certificate names; https://NAME.NAMESPACE.svc:PORT if empty.
  server: ""
  deadlineSeconds: 3600

restore:
  # A backup's path on the claim. While this is set no server runs, and a Job restores it into the empty store.
  file: ""
  # backup.claim if empty.
  claim: ""

service:
  type: ClusterIP
  port: 7420
  # Local or Cluster. If empty, Local for a LoadBalancer, and for a NodePort with an ipBlock among
  # networkPolicy.clients. With Cluster, a desk's address is replaced by a node's, which its ipBlock does not match.
  externalTrafficPolicy: ""
  annotations: {}

console:
  # Serves it on port 7422 of the Service NAME-console, with the server's certificate.
  enabled: false
  # The names that browsers reach it by. localhost, as through kubectl port-forward, needs no listing.
  hosts: []

networkPolicy:
  enabled: true
  # Peers that may call the server, and that may read its metrics. An empty list lets nobody in.
  clients:
    - podSelector: {}
  scrapers:
    - podSelector: {}
    - namespaceSelector:
        matchLabels: {kubernetes.io/metadata.name: monitoring}
  # Peers that may open the console, such as an ingress controller. kubectl port-forward needs none.
  browsers: []
  # Egress rules. All but the last apply only while that store, source, issuer, webhook or service is in use.
  postgres:
    - ports: [{port: 5432}]
  git:
    - ports: [{port: 443}, {port: 22}]
  issuers:
    - ports: [{port: 443}]
  webhooks:
    - ports: [{port: 443}]
  # For a service in the cluster, give its pods' port, and not its Service's.
  embeddings:
    - ports: [{port: 443}]
  # With identity.clusterKeys. A policy sees the API server's own port, and not its Service's.
  apiServer:
    - ports: [{port: 443}, {port: 6443}]
  extraEgress: []

# These two need the Prometheus operator. Their labels are for its selectors.
serviceMonitor:
  enabled: false
  interval: 30s
  labels: {}
prometheusRule:
  enabled: false
  labels: {}
  # Names of alerts to leave out.
  without: []

# From docs/performance.md. 1,000 skills (57 MiB) and 1,000 desks on TLS (50 MiB) fit the request. 10,000 of each
# (163 + 528 MiB) and one caller's files in flight (256 MiB) fit the limit. A CPU limit would only delay revocations.
resources:
  requests: {cpu: 100m, memory: 128Mi}
  limits: {memory: 1536Mi}
# For the backup and restore jobs.
jobResources:
  requests: {cpu: 100m, memory: 128Mi}
  limits: {memory: 1Gi}

# How long a stopping pod goes on serving while it is taken out of the Service. The grace period is 15 s longer.
# If null, 5 on PostgreSQL, and 0 on sled, where no other pod could take the calls.
drainSeconds: null
# json or text.
logFormat: json
# "[::]" in an IPv6 cluster.
bindAddress: 0.0.0.0
# More flags and variables for `skilldesk serve`, such as --retention=365d.
extraArgs: []
extraEnv: []

# On OpenShift, set the three ids to null.
podSecurityContext:
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
# These apply to the jobs' pods too.
podAnnotations: {}
podLabels: {}
nodeSelector: {}
tolerations: []
priorityClassName: ""
# These apply to the server's alone. With no constraints, replicas prefer different nodes and zones.
affinity: {}
topologySpreadConstraints: []

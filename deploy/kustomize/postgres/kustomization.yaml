# Three replicas. It needs the Secrets skilldesk-admin, skilldesk-tls and skilldesk-postgres.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - manifests.yaml

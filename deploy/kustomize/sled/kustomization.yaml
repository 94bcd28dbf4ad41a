# One replica on a volume. It needs the Secrets skilldesk-admin and skilldesk-tls.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - manifests.yaml

# Goes beside sled or postgres. It needs the claim skilldesk-backups, and a ca.crt in skilldesk-tls.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - manifests.yaml

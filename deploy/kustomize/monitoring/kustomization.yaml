# Goes beside sled or postgres. It needs the Prometheus operator.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - manifests.yaml

# All three ways to run tensorduct. Each directory is also a kustomization of its own.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - deployment
  - kserve
  - sidecar

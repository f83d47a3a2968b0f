apiVersion: serving.kserve.io/v1alpha1
kind: ServingRuntime
metadata:
  name: tensorduct
  annotations:
    serving.kserve.io/server-type: tritonserver # so that a service with no storage gets explicit mode
spec:
  annotations:
    prometheus.kserve.io/port: "8002"
    prometheus.kserve.io/path: /metrics
  # A service gets this runtime only by naming it, so that services which need Triton keep Triton.
  supportedModelFormats:
    - {name: triton, version: "2", autoSelect: false}
    - {name: onnx, version: "1", autoSelect: false}
  protocolVersions: [v2, grpc-v2]
  containers:
    - name: kserve-container
      image: tensorduct
      args:
        - tritonserver
        - --model-store=/mnt/models
        - --http-port=8080
        - --grpc-port=9000
        # These two, and 5 s for the stubs to end, stay below Kubernetes' default grace period of 30 s.
        - --exit-notice-secs=5
        - --exit-timeout-secs=18
      # KServe's own probe only connects, which succeeds while the models are still loading.
      readinessProbe:
        httpGet: {path: /v2/health/ready, port: 8080}
        periodSeconds: 2
        timeoutSeconds: 5
      resources:
        requests: {cpu: "1", memory: 2Gi}
        limits: {cpu: "1", memory: 2Gi}
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        readOnlyRootFilesystem: true
        allowPrivilegeEscalation: false
        capabilities: {drop: [ALL]}
        seccompProfile: {type: RuntimeDefault}
      volumeMounts:
        - {name: tmp, mountPath: /tmp}
  volumes:
    - {name: tmp, emptyDir: {}}

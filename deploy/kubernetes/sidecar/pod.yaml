# The daemon with a model repository, a stub of your own, and an application, as three users.
apiVersion: v1
kind: Pod
metadata:
  name: inference
spec:
  enableServiceLinks: false
  securityContext:
    runAsNonRoot: true
    fsGroup: 2000 # every container's user is a member
    seccompProfile: {type: RuntimeDefault}
  initContainers:
    - name: tensorduct
      image: tensorduct
      restartPolicy: Always # a sidecar (Kubernetes 1.29): it starts first and stops last
      args:
        - tritonserver
        - --model-repository=/models
        - --socket-group=2000
        - --allow-http=false # these two doors would admit any user, and other pods
        - --allow-grpc=false
      env:
        - {name: TENSORDUCT_SOCKET, value: /run/tensorduct/control.sock}
      startupProbe: # the other containers start once the repository has loaded
        exec:
          command: [tensorduct, status, --ready]
        periodSeconds: 2
        timeoutSeconds: 5
        failureThreshold: 300
      readinessProbe:
        exec:
          command: [tensorduct, status, --ready]
        timeoutSeconds: 5
      resources:
        requests: {cpu: "2", memory: 4Gi}
        limits: {memory: 4Gi}
      securityContext:
        runAsUser: 1001
        readOnlyRootFilesystem: true
        allowPrivilegeEscalation: false
        capabilities: {drop: [ALL]}
      volumeMounts:
        - {name: socket, mountPath: /run/tensorduct}
        - {name: models, mountPath: /models, readOnly: true}
        - {name: tmp, mountPath: /tmp}
  containers:
    - name: stub
      image: my-stub
      env:
        - {name: TENSORDUCT_SOCKET, value: /run/tensorduct/control.sock}
      securityContext:
        runAsUser: 1002
        allowPrivilegeEscalation: false
        capabilities: {drop: [ALL]}
      volumeMounts:
        - {name: socket, mountPath: /run/tensorduct}
    - name: application
      image: my-application
      env:
        - {name: TENSORDUCT_SOCKET, value: /run/tensorduct/control.sock}
      securityContext:
        runAsUser: 1003
        allowPrivilegeEscalation: false
        capabilities: {drop: [ALL]}
      volumeMounts:
        - {name: socket, mountPath: /run/tensorduct}
  volumes:
    - {name: socket, emptyDir: {}}
    - {name: tmp, emptyDir: {}}
    - name: models
      persistentVolumeClaim: {claimName: models, readOnly: true}

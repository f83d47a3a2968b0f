# The metric comes from Prometheus, through the rule in deploy/prometheus-adapter.yaml.
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: tensorduct
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: tensorduct}
  minReplicas: 2
  maxReplicas: 10
  metrics:
    - type: Pods
      pods:
        metric: {name: tensorduct_queue_seconds}
        target: {type: AverageValue, averageValue: 50m} # a request waits for 50 ms
  behavior:
    # Queue time rises much faster than load does, so an unlimited step would overshoot.
    scaleUp:
      policies:
        - {type: Pods, value: 2, periodSeconds: 60}
    scaleDown:
      stabilizationWindowSeconds: 300
      policies:
        - {type: Pods, value: 1, periodSeconds: 120}

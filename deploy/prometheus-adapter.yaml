# A rule for prometheus-adapter's configuration. It gives the autoscaler each pod's mean queue time
# in seconds, over the last two minutes. An idle pod has 0.
rules:
  - seriesQuery: 'nv_inference_queue_duration_us{namespace!="",pod!=""}'
    resources:
      overrides:
        namespace: {resource: namespace}
        pod: {resource: pod}
    name: {matches: "^.*$", as: tensorduct_queue_seconds}
    metricsQuery: >-
      sum by (<<.GroupBy>>) (rate(<<.Series>>{<<.LabelMatchers>>}[2m])) / 1e6
      / clamp_min(sum by (<<.GroupBy>>) (rate(nv_inference_request_success{<<.LabelMatchers>>}[2m])), 1e-9)

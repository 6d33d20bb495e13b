apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: payments
  namespace: payments
spec:
  scaleTargetRef:
    name: payments
  # The workers serve /scale themselves, so one must always run.
  minReplicaCount: 1
  maxReplicaCount: 20
  triggers:
    - type: metrics-api
      # The value is already a number of workers: one replica for each.
      metricType: AverageValue
      metadata:
        url: http://payments.payments.svc:9090/scale
        valueLocation: consumers.payments.workers
        targetValue: "1"

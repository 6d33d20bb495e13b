apiVersion: v1
kind: ConfigMap
metadata:
  name: payments
  namespace: payments
data:
  drover.yaml: |
    listen: ":9090"
    drain_timeout: 25s
    consumers:
      payments:
        broker: ${AMQP_URL}
        queue: payments
        concurrency: 16
        idempotency:
          store: ${REDIS_URL}
        fleet:
          store: ${REDIS_URL}
          concurrency: 200
        scale:
          target_wait: 30s
          max_workers: 20

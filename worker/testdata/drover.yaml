# Payments and their receipts, café included.
listen: 127.0.0.1:9090
drain_timeout: 40s
defaults:
  broker: ${AMQP_URL}
  create: true
  concurrency: {min: 4, max: 256}
  retry:
    max_attempts: 8
  idempotency:
    store: ${REDIS_URL}
    retention: 7d
consumers:
  payments:
    queue: payments
    timeout: 1m30s
    retry:
      initial_delay: 500ms
    idempotency:
      key: body.paymentId
    order: {key: header.Account, scope: process}
    rate: 200/s
    fleet: {store: "${REDIS_URL}", rate: 90/m, concurrency: 100}
  receipts:
    queue: receipts
    create: false
    concurrency: 2
    envelope: sns
    idempotency: off
    paused: true

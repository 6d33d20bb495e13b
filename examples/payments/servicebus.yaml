consumers:
  payments:
    broker: ${SERVICEBUS_URL} # servicebus://NAMESPACE, or a connection string
    queue: payments
    idempotency:
      store: ${REDIS_URL}
      key: body.payment_id
    retry: {max_attempts: 3, initial_delay: 1s}

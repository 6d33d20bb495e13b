consumers:
  payments:
    broker: ${AMQP_URL} # amqp://USER:PASSWORD@HOST/VHOST
    queue: payments
    create: true
    idempotency:
      store: ${REDIS_URL}
      key: body.payment_id
    retry: {max_attempts: 3, initial_delay: 1s}

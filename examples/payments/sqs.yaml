consumers:
  payments:
    broker: ${SQS_URL} # sqs://REGION, with the usual AWS credentials
    queue: payments # dead letters go to the target of its RedrivePolicy
    idempotency:
      store: ${REDIS_URL}
      key: body.payment_id
    retry: {max_attempts: 3, initial_delay: 1s}

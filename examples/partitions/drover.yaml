defaults:
  broker: ${AMQP_URL}
  create: true
  order: {key: body.account}
# As many partitions as the most workers that will ever be active at once.
consumers:
  ledger-0: {queue: ledger.0}
  ledger-1: {queue: ledger.1}
  ledger-2: {queue: ledger.2}
  ledger-3: {queue: ledger.3}

consumers:
  orders:
    broker: ${AMQP_URL}
    queue: orders
    create: true
    idempotency:
      store: ${DATABASE_URL} # the database that holds the stock
      key: body.order_id
      retention: 7d # longer than any order can take to be sent again

package rabbitmq

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"math/big"
	"strconv"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

// receives counts deliveries. Only a quorum queue gives a number, and on a
// first delivery any such header came from the producer.
func receives(m *amqp.Delivery) int {
	if !m.Redelivered {
		return 1
	}
	return 1 + max(1, earlierDeliveries(m))
}

func earlierDeliveries(m *amqp.Delivery) int {
	failed, _ := strconv.Atoi(text(m.Headers["x-delivery-count"]))
	acquired, _ := strconv.Atoi(text(m.Headers["x-acquired-count"]))
	return min(max(failed, acquired, 0), 1<<30)
}

// header returns a header or, failing that, the property of that name.
func header(m *amqp.Delivery, name string) string {
	if value, ok := m.Headers[name]; ok {
		return text(value)
	}
	switch strings.ReplaceAll(name, "-", "_") {
	case "message_id":
		return m.MessageId
	case "correlation_id":
		return m.CorrelationId
	case "content_type":
		return m.ContentType
	case "content_encoding":
		return m.ContentEncoding
	case "type":
		return m.Type
	case "reply_to":
		return m.ReplyTo
	case "app_id":
		return m.AppId
	case "exchange":
		exchange, _ := route(m)
		return exchange
	case "routing_key":
		_, key := route(m)
		return key
	}
	return ""
}

// route returns the exchange and routing key that the producer used.
func route(m *amqp.Delivery) (exchange, key string) {
	if key, ok := m.Headers[headerRoutingKey].(string); ok {
		return text(m.Headers[headerExchange]), key
	}
	return m.Exchange, m.RoutingKey
}

func text(value any) string {
	switch v := value.(type) {
	case nil:
		return ""
	case string:
		return v
	case []byte:
		return string(v)
	case time.Time:
		return v.UTC().Format(time.RFC3339)
	case amqp.Decimal:
		scale := new(big.Int).Exp(big.NewInt(10), big.NewInt(int64(v.Scale)), nil)
		return new(big.Rat).SetFrac(big.NewInt(int64(v.Value)), scale).FloatString(int(v.Scale))
	case amqp.Table, []any:
		if encoded, err := json.Marshal(v); err == nil {
			return string(encoded)
		}
	}
	return fmt.Sprint(value)
}

// detach returns a deep copy that cannot be settled.
func detach(m amqp.Delivery) amqp.Delivery {
	m.Acknowledger = nil
	m.Exchange, m.RoutingKey = route(&m)
	m.Body = bytes.Clone(m.Body)
	m.Headers = deepCopy(m.Headers).(amqp.Table)
	return m
}

func deepCopy(value any) any {
	switch v := value.(type) {
	case []byte:
		return bytes.Clone(v)
	case []any:
		items := make([]any, len(v))
		for i, item := range v {
			items[i] = deepCopy(item)
		}
		return items
	case amqp.Table:
		table := maps.Clone(v)
		for name, item := range v {
			table[name] = deepCopy(item)
		}
		return table
	}
	return value
}

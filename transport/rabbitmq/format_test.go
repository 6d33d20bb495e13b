package rabbitmq

import (
	"reflect"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

func TestHelperQueuesVersion1(t *testing.T) {
	var names []string
	for _, rung := range ladder {
		names = append(names, strings.TrimPrefix(retryName("q", rung), "q.retry."))
	}
	const want = "100ms 150ms 200ms 300ms 400ms 500ms 750ms 1s 1500ms 2s 3s 4s 6s 8s 12s 15s 20s 30s 45s " +
		"1m 90s 2m 3m 4m 6m 8m 12m 15m 20m 30m 45m 1h 90m 2h 3h 4h 6h 8h 12h"
	if got := strings.Join(names, " "); got != want {
		t.Errorf("the retry queues are %s", got)
	}

	q := &queue{name: "q", deadLetter: "q" + deadLetterSuffix}
	got := map[string]amqp.Table{q.name + lockSuffix: lockArgs()}
	for _, helper := range []target{q.deadLetterTarget(), q.suspectTarget(), q.retryTarget(time.Minute)} {
		got[helper.name] = helper.args()
	}
	if want := (map[string]amqp.Table{
		"q.lock": {"x-queue-type": "quorum", "x-delivery-limit": int32(2147483647), "x-single-active-consumer": true},
		"q.dlq":  {"x-queue-type": "quorum", "x-delivery-limit": int32(2147483647)},
		"q.suspect": {
			"x-queue-type": "quorum", "x-delivery-limit": int32(2147483647), "x-overflow": "reject-publish",
			"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "q.dlq", "x-dead-letter-strategy": "at-least-once",
		},
		"q.retry.1m": {
			"x-queue-type": "quorum", "x-delivery-limit": int32(2147483647), "x-overflow": "reject-publish", "x-message-ttl": int32(60000),
			"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "q", "x-dead-letter-strategy": "at-least-once",
		},
	}); !reflect.DeepEqual(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestDelaysRoundUpByAtMostHalf(t *testing.T) {
	for delay := 100 * time.Millisecond; delay <= 12*time.Hour; delay += delay / 100 {
		if rung := roundUp(ladder, delay); rung < delay || rung > delay*3/2 {
			t.Fatalf("%v became %v", delay, rung)
		}
	}
	if rung := roundUp(ladder, 1000*time.Hour); rung != 12*time.Hour {
		t.Fatalf("the longest delay is %v", rung)
	}
}

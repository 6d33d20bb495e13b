package transport_test

import (
	"errors"
	"strings"
	"testing"

	"github.com/drover/drover/transport"
)

func init() {
	transport.Register("echo", func(url string) (transport.Broker, error) { return nil, errors.New(url) })
}

func TestFromURLPassesTheWholeURL(t *testing.T) {
	const url = "ECHO://Host/path?a=b"
	if _, err := transport.FromURL(url); err == nil || err.Error() != url {
		t.Errorf("the constructor was given %v", err)
	}
}

func TestFromURLNamesTheRemedyAndNoPassword(t *testing.T) {
	for url, want := range map[string]string{
		"amqps://user:hunter2@host":                 `import _ "github.com/drover/drover/transport/rabbitmq"`,
		"sqs://eu-west-1":                           "transport/sqs",
		"Endpoint=sb://ns/;SharedAccessKey=hunter2": "transport/servicebus",
		"SharedAccessKey=hunter2;endpoint=SB://ns/": "transport/servicebus",
		"kafka://user:hunter2@host":                 "unknown scheme kafka://",
		"user:hunter2@host":                         "no scheme; start it with one of amqp://",
	} {
		_, err := transport.FromURL(url)
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s gave %v, want %q", url, err, want)
		}
	}
}

func TestRegisterTwicePanics(t *testing.T) {
	defer func() {
		if recover() == nil {
			t.Error("no panic")
		}
	}()
	transport.Register("echo", nil)
}

package servicebus

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/Azure/azure-sdk-for-go/sdk/messaging/azservicebus"
	"github.com/Azure/go-amqp"

	"github.com/drover/drover/transport"
)

var (
	errClosed         = errors.New("the queue is closed")
	errConnectionLost = errors.New("the connection to Service Bus was lost")
	errUndecodable    = errors.New("the SDK cannot decode a message, as when its DeadLetterReason or DeadLetterErrorDescription property is not text")
)

// signInError is a credential's refusal to give a token.
type signInError struct{ error }

// NonRetriable makes the SDK pass the error on as it is.
func (signInError) NonRetriable() {}

func hasCode(err error, code azservicebus.Code) bool {
	e, ok := errors.AsType[*azservicebus.Error](err)
	return ok && e.Code == code
}

func hasCondition(err error, condition amqp.ErrCond) bool {
	e, ok := errors.AsType[*amqp.Error](err)
	return ok && e.Condition == condition
}

func isMissing(err error) bool {
	return hasCode(err, azservicebus.CodeNotFound) || hasCondition(err, amqp.ErrCondNotFound)
}

func isDisabled(err error) bool { return hasCondition(err, "com.microsoft:entity-disabled") }

func isFull(err error) bool { return hasCondition(err, amqp.ErrCondResourceLimitExceeded) }

func isUnauthorized(err error) bool { return hasCode(err, azservicebus.CodeUnauthorizedAccess) }

// needsSessions recognises how a session entity refuses a plain receiver. The
// condition alone has other causes too.
func needsSessions(err error) bool {
	return hasCondition(err, amqp.ErrCondNotAllowed) && strings.Contains(err.Error(), "requires sessions")
}

// isBroken says that the broker did not answer, as opposed to refusing.
func isBroken(err error) bool {
	return hasCode(err, azservicebus.CodeConnectionLost) || hasCode(err, azservicebus.CodeClosed) ||
		errors.Is(err, context.DeadlineExceeded)
}

// explain marks a failure to attach to an entity as set-up, where it is that.
func explain(name string, err error) error {
	var remedy string
	_, signIn := errors.AsType[signInError](err)
	switch {
	case signIn:
		remedy = "Entra ID gave no token; give this process an identity, or use a connection string"
	case isMissing(err):
		return fmt.Errorf("%w: %s: it does not exist; create it, or set `create: true`: %w", transport.ErrNoQueue, name, err)
	case isUnauthorized(err):
		remedy = "the login was refused; check the key, and grant the Listen right (the Azure Service Bus Data Receiver role)"
	case isDisabled(err):
		remedy = "it is disabled; set its status to Active"
	case hasCondition(err, amqp.ErrCondNotAllowed):
		remedy = "it cannot be used so; name a queue, or TOPIC/subscriptions/NAME, that does not forward its messages"
	default:
		return fmt.Errorf("%s: %w", name, err)
	}
	return fmt.Errorf("%w: %s: %s: %w", transport.ErrSetup, name, remedy, err)
}

// decoded makes a receive or a peek. The SDK panics on some property types
// that any producer can send.
func decoded(call func() ([]*azservicebus.ReceivedMessage, error)) (messages []*azservicebus.ReceivedMessage, err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("%w: %v", errUndecodable, cause)
		}
	}()
	return call()
}

func (q *queue) logUndecodable(cause error) {
	q.logger.Error("a message cannot be received; Service Bus will dead-letter it at its MaxDeliveryCount", "error", cause)
}

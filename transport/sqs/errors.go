package sqs

import (
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/aws/smithy-go"
	smithyhttp "github.com/aws/smithy-go/transport/http"

	"github.com/drover/drover/transport"
)

var errClosed = errors.New("the SQS queue is closed")

// hasCode reports whether SQS answered with one of the codes. It spells some
// with a prefix, depending on the protocol's age.
func hasCode(err error, codes ...string) bool {
	refusal, ok := errors.AsType[smithy.APIError](err)
	return ok && slices.Contains(codes, strings.TrimPrefix(refusal.ErrorCode(), "AWS.SimpleQueueService."))
}

func denied(err error) bool {
	return hasCode(err, "AccessDenied", "AccessDeniedException") || keyDenied(err)
}

func keyDenied(err error) bool { return hasCode(err, "KmsAccessDenied", "KMS.AccessDeniedException") }

func keyUnusable(err error) bool {
	return hasCode(err, "KmsDisabled", "KMS.DisabledException", "KmsNotFound", "KMS.NotFoundException",
		"KmsInvalidState", "KMS.InvalidStateException", "KmsInvalidKeyUsage", "KMS.InvalidKeyUsageException",
		"KmsOptInRequired", "KMS.OptInRequired")
}

// refusedForGood says that sending the same message again would get the same answer.
func refusedForGood(err error) bool {
	return denied(err) || missing(err) || malformed(err) || keyUnusable(err) ||
		hasCode(err, "BatchRequestTooLong", "InvalidMessageContents")
}

// overloaded reports whether a server answered that it cannot serve just now.
func overloaded(err error) bool {
	answer, ok := errors.AsType[*smithyhttp.ResponseError](err)
	return ok && (answer.HTTPStatusCode() == http.StatusTooManyRequests || answer.HTTPStatusCode() >= http.StatusInternalServerError)
}

func missing(err error) bool { return hasCode(err, "QueueDoesNotExist", "NonExistentQueue") }

func malformed(err error) bool {
	return hasCode(err, "InvalidParameterValue", "InvalidParameterValueException", "InvalidAddress")
}

// leaseLost also knows the expired handle that SQS reports as a bad parameter.
func leaseLost(err error) bool {
	return hasCode(err, "ReceiptHandleIsInvalid", "MessageNotInflight") ||
		malformed(err) && strings.Contains(err.Error(), "ReceiptHandle")
}

// explain marks the errors that waiting cannot mend, and adds their remedy.
func explain(err error, right, queue string) error {
	var remedy string
	switch {
	case keyDenied(err):
		remedy = fmt.Sprintf("allow kms:Decrypt and kms:GenerateDataKey on the KMS key of queue %q", queue)
	case denied(err):
		remedy = fmt.Sprintf("allow %s on queue %q", right, queue)
	case missing(err):
		return fmt.Errorf("%w: queue %q does not exist, or this login cannot see it; "+
			"check its name, account and region, allow %s on it, or set `create: true`: %w", transport.ErrNoQueue, queue, right, err)
	case malformed(err):
		remedy = fmt.Sprintf("check the name of queue %q", queue)
	case hasCode(err, "InvalidClientTokenId", "UnrecognizedClientException", "SignatureDoesNotMatch",
		"InvalidSignatureException", "InvalidSecurity", "MissingAuthenticationToken"):
		remedy = "AWS refused the login; check the credentials and the region"
	default:
		return err
	}
	return fmt.Errorf("%w: %s: %w", transport.ErrSetup, remedy, err)
}

// unsupportedIfDenied tells policy to fall back, rather than to try again.
func unsupportedIfDenied(err error) error {
	if denied(err) {
		return fmt.Errorf("%w: %w", errors.ErrUnsupported, err)
	}
	return err
}

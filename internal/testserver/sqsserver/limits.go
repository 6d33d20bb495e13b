package sqsserver

import (
	"net/http"
	"regexp"
	"time"
)

const (
	maxBatch      = 10
	maxAttributes = 10
	maxBytes      = 1 << 20
)

var (
	entryID       = regexp.MustCompile(`^[\w-]{1,80}$`)
	queueName     = regexp.MustCompile(`^([\w-]{1,80}|[\w-]{1,75}\.fifo)$`)
	attributeName = regexp.MustCompile(`^[\w-]+(\.[\w-]+)*$`)
	reservedName  = regexp.MustCompile(`(?i)^(aws|amazon)\.`)
	fifoToken     = regexp.MustCompile(`^[!-~]{1,128}$`)
	forbiddenText = regexp.MustCompile(`[\x00-\x08\x0B\x0C\x0E-\x1F\x{FFFE}\x{FFFF}]`)
)

// entry holds the fields of one message, whichever call names it.
type entry struct {
	ID                     string `json:"Id"`
	ReceiptHandle          string
	VisibilityTimeout      *int
	MessageBody            string
	MessageGroupID         *string `json:"MessageGroupId"`
	MessageDeduplicationID *string `json:"MessageDeduplicationId"`
	MessageAttributes      map[string]struct {
		DataType, StringValue string
		BinaryValue           []byte
	}
}

func (e entry) visibility() time.Duration {
	if e.VisibilityTimeout == nil {
		return 0
	}
	return time.Duration(*e.VisibilityTimeout) * time.Second
}

func (e entry) size() int {
	size := len(e.MessageBody)
	for name, a := range e.MessageAttributes {
		size += len(name) + len(a.DataType) + len(a.StringValue) + len(a.BinaryValue)
	}
	return size
}

// refusal is an error for a whole call, or for one entry of a batch.
type refusal struct {
	ID          string `json:"Id"`
	Code        string
	Message     string
	SenderFault bool
	status      int
}

func refuse(code, message string) *refusal {
	return &refusal{Code: code, Message: message, SenderFault: true, status: http.StatusBadRequest}
}

func invalid(message string) *refusal { return refuse("InvalidParameterValue", message) }

func internalError() *refusal {
	return &refusal{Code: "InternalError", Message: "We encountered an internal error.", status: http.StatusInternalServerError}
}

// checkCall applies the limits that fail a whole call.
func checkCall(c *call) *refusal {
	const prefix = "AWS.SimpleQueueService."
	switch {
	case c.action == Create && !queueName.MatchString(c.QueueName):
		return invalid("Can only include alphanumeric characters, hyphens, or underscores. 1 to 80 in length.")
	case !c.batch:
		return nil
	case len(c.Entries) == 0:
		return refuse(prefix+"EmptyBatchRequest", "There should be at least one entry in the request.")
	case len(c.Entries) > maxBatch:
		return refuse(prefix+"TooManyEntriesInBatchRequest", "Maximum number of entries per request are 10.")
	}
	size := 0
	for i, e := range c.Entries {
		if !entryID.MatchString(e.ID) {
			return refuse(prefix+"InvalidBatchEntryId", "A batch entry id is malformed.")
		}
		for _, earlier := range c.Entries[:i] {
			if earlier.ID == e.ID {
				return refuse(prefix+"BatchEntryIdsNotDistinct", "Two batch entries have the same Id.")
			}
		}
		size += e.size()
	}
	if size > maxBytes {
		return refuse(prefix+"BatchRequestTooLong", "Batch requests cannot be longer than 1048576 bytes.")
	}
	return nil
}

// checkMessage applies the limits on a sent message that the look-alikes lack.
func checkMessage(e entry) *refusal {
	switch {
	case e.MessageBody == "":
		return refuse("MissingParameter", "The request must contain the parameter MessageBody.")
	case forbiddenText.MatchString(e.MessageBody):
		return refuse("InvalidMessageContents", "The message body has invalid characters.")
	case len(e.MessageAttributes) > maxAttributes:
		return invalid("Number of message attributes exceeds the allowed maximum [10].")
	case e.MessageGroupID != nil && !fifoToken.MatchString(*e.MessageGroupID):
		return invalid("Value for parameter MessageGroupId is invalid.")
	case e.MessageDeduplicationID != nil && !fifoToken.MatchString(*e.MessageDeduplicationID):
		return invalid("Value for parameter MessageDeduplicationId is invalid.")
	}
	for name, a := range e.MessageAttributes {
		switch {
		case len(name) > 256 || !attributeName.MatchString(name) || reservedName.MatchString(name):
			return invalid("A message attribute name is invalid.")
		case a.StringValue == "" && len(a.BinaryValue) == 0:
			return invalid("A message attribute must contain a non-empty value.")
		case forbiddenText.MatchString(a.StringValue):
			return refuse("InvalidMessageContents", "A message attribute has invalid characters.")
		}
	}
	return nil
}

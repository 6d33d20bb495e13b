package payload

import (
	"errors"
	"fmt"
	"strings"
)

// Envelope is a wrapping that a producer puts around a message. The zero
// Envelope is none.
type Envelope uint8

const (
	bare Envelope = iota
	sns
	eventBridge
	cloudEvents
	massTransit
)

var formats = [...]struct {
	name string
	// open is given the broker's ID, body and headers, and fills in the rest.
	open func(*opening)
	// attribute returns the envelope's own value for a header, or "".
	attribute func(w wrapping, name string) string
}{
	bare:        {},
	sns:         {"sns", openSNS, snsAttribute},
	eventBridge: {"eventbridge", openEventBridge, eventBridgeAttribute},
	cloudEvents: {"cloudevents", openCloudEvent, cloudEventAttribute},
	massTransit: {"masstransit", openMassTransit, massTransitAttribute},
}

// ParseEnvelope reads an envelope's name, in any letter case. "" is none.
// The error reads on from a setting's key, and does not quote name.
func ParseEnvelope(name string) (Envelope, error) {
	for e, format := range formats {
		if strings.EqualFold(strings.TrimSpace(name), format.name) {
			return Envelope(e), nil
		}
	}
	return bare, errors.New("is not a known envelope; write sns, eventbridge, cloudevents or masstransit, or remove it")
}

// String returns the name that [ParseEnvelope] reads.
func (e Envelope) String() string { return formats[e].name }

// Open takes the envelope off a message, and never changes body. Beside an
// error, which wraps [ErrMalformed], it returns the message as it came.
func (e Envelope) Open(id string, body []byte, headers Headers) (View, error) {
	whole := View{ID: id, Body: body, headers: headers}
	if e == bare {
		return whole, nil
	}
	o := opening{View: whole}
	o.envelope = e
	if formats[e].open(&o); o.err != nil {
		return whole, fmt.Errorf("%s envelope: %w", e, o.err)
	}
	return o.View, nil
}

// opening is a View being filled in. It keeps the first error, so that a
// format reads as a list of its fields.
type opening struct {
	View
	err error
}

func (o *opening) check(err error) {
	if o.err == nil {
		o.err = err
	}
}

func (o *opening) require(ok bool, otherwise string) {
	if !ok {
		o.check(malformed("%s", otherwise))
	}
}

// scanOuter reads the body as the envelope's JSON.
func (o *opening) scanOuter() {
	o.outer, o.err = scan(o.Body)
	o.require(o.outer.kind() == '{', "not a JSON object")
}

func (o *opening) member(name string) value {
	found, err := o.outer.member(name)
	o.check(err)
	return found
}

func (o *opening) optional(name string) string {
	text, err := o.member(name).text()
	if err != nil {
		o.check(fmt.Errorf("%s: %w", name, err))
	}
	return text
}

// required reads a member, or a header where the envelope is in the headers.
func (o *opening) required(name string) (text string) {
	if o.prefix != "" {
		name = o.prefix + name
		text = o.wrapping().header(name)
	} else {
		text = o.optional(name)
	}
	if text == "" {
		o.check(malformed("it has no %s", name))
	}
	return text
}

// embed makes a JSON value the body. It is already indexed, for Select.
func (o *opening) embed(inner value) { o.Body, o.inner = inner.raw(), inner }

// unquote makes a string's content the body.
func (o *opening) unquote(name string) {
	quoted := o.member(name)
	if quoted.kind() != '"' {
		o.check(malformed("it has no %s string", name))
		return
	}
	var err error
	o.Body, err = unquote(nil, quoted.raw())
	o.check(err)
}

// wrapping is where an opened message's attributes are.
type wrapping struct {
	outer   value
	headers Headers
	prefix  string
}

func (w wrapping) header(name string) string {
	if w.headers == nil {
		return ""
	}
	return w.headers.Header(name)
}

// field returns the text at a path in the envelope, or "" if there is none
// that can be read.
func (w wrapping) field(path ...string) string {
	at := w.outer
	for _, name := range path {
		at, _ = at.member(name)
	}
	text, _ := at.text()
	return text
}

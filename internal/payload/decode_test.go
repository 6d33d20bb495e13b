package payload

import (
	"encoding/json"
	"reflect"
	"testing"
	"time"
)

type payment struct {
	Amount int8 `json:"amount"`
	At     time.Time
	Extra  any
	Fees   map[string]int
	Payer  *struct {
		Age int `json:"age,omitempty"`
	} `json:"payer"`
}

func TestDecode(t *testing.T) {
	got, err := Decode[payment]([]byte("\uFEFF" + `{"AMOUNT":5,"unknown":1,"Extra":9007199254740993}` + "\n"))
	if want := (payment{Amount: 5, Extra: json.Number("9007199254740993")}); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestDecodeRefuses(t *testing.T) {
	for body, want := range map[string]string{
		" ":                                  "empty",
		" null\n":                            "null, where payload.payment is wanted",
		"x" + secret:                         "not JSON at byte",
		`{"Extra":"` + secret:                "cut short",
		`{"amount":1}` + secret:              "more follows",
		`{"amount":1}}`:                      "more follows",
		secret:                               "body: a JSON number does not fit payload.payment",
		`{"amount":` + secret + `}`:          "body.amount: a JSON number does not fit int8",
		`{"payer":{"age":"` + secret + `"}}`: "body.payer.age: a JSON string does not fit int",
		`{"Fees":{"` + secret + `":"x"}}`:    "body.Fees: a JSON string",
		`{"At":"` + secret + `"}`:            "time.ParseError",
		nested(10_000, `{"Extra":`, "}"):     "levels deep",
	} {
		got, err := Decode[payment]([]byte(body))
		wantError(t, err, ErrMalformed, want)
		if !reflect.DeepEqual(got, payment{}) {
			t.Errorf("got %+v beside an error", got)
		}
	}
}

func TestDeclaredPathDropsMapKeys(t *testing.T) {
	if got := declaredPath(reflect.TypeFor[*payment](), "Fees."+secret); got != "body.Fees" {
		t.Errorf("got %q", got)
	}
}

package payload

import (
	"encoding/json"
	"reflect"
	"runtime"
	"strings"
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
		"x" + secret:                         "not JSON at byte 0",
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

// With no interface in it, a type takes the other way through unmarshal.
func TestDecodeRefusesAlikeForAnyType(t *testing.T) {
	for _, body := range []string{"x" + secret, `{"N":"` + secret, `{"N":1}` + secret, `{"N":1,}`} {
		_, want := Decode[any]([]byte(body))
		_, err := Decode[struct{ N int }]([]byte(body))
		wantError(t, err, ErrMalformed, want.Error())
	}
}

type quotedJSON struct{}

func (*quotedJSON) UnmarshalText(text []byte) error { return json.Unmarshal(text, new(int)) }

func TestDecodeDoesNotBlameSoundJSON(t *testing.T) {
	_, err := Decode[quotedJSON]([]byte(`"x"`))
	wantError(t, err, ErrMalformed, "refused by the decoder of its type")
}

func TestDecodeKeepsDigitsAtAnyDepth(t *testing.T) {
	type leaf struct{ N any }
	type tree struct {
		Next   *tree
		Leaves map[string][][1]*struct{ leaf }
	}
	got, err := Decode[tree]([]byte(`{"Next":{"Leaves":{"a":[[{"N":9007199254740993}]]}}}`))
	if err != nil || got.Next.Leaves["a"][0][0].N != json.Number("9007199254740993") {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestDecodeDoesNotCopyTheBody(t *testing.T) {
	body := []byte(`{"pad":"` + strings.Repeat("x", 1<<20) + `","N":1}`)
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	got, err := Decode[struct{ N int }](body)
	runtime.ReadMemStats(&after)
	if spent := after.TotalAlloc - before.TotalAlloc; got.N != 1 || err != nil || spent > uint64(len(body)/2) {
		t.Errorf("got %+v, %v, for %d bytes allocated", got, err, spent)
	}
}

func TestDeclaredPathDropsMapKeys(t *testing.T) {
	if got := declaredPath(reflect.TypeFor[*payment](), "Fees."+secret); got != "body.Fees" {
		t.Errorf("got %q", got)
	}
}

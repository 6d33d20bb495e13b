package payload

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
)

type order struct {
	Lines []struct {
		SKU      string
		Quantity int
	}
	Order struct{ ID, Account, Kind string }
}

func eachSize(b *testing.B, run func(body []byte) error) {
	const line = `{"sku":"A-1234567","quantity":12},`
	for _, size := range []int{256, 256 << 10} {
		body := []byte(`{"lines":[` + strings.Repeat(line, (size-80)/len(line)) + `{}],"order":{"id":"o-1234567","account":"a-7654321","kind":"created"}}`)
		b.Run(fmt.Sprint(size), func(b *testing.B) {
			b.SetBytes(int64(len(body)))
			b.ReportAllocs()
			for b.Loop() {
				if err := run(body); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}

func BenchmarkSelectThree(b *testing.B) {
	selectors := []Selector{selector(b, "body.order.id"), selector(b, "body.order.account"), selector(b, "body.order.kind")}
	eachSize(b, func(body []byte) (err error) {
		v := View{Body: body}
		for _, s := range selectors {
			_, err = v.Select(s)
		}
		return err
	})
}

func BenchmarkDecode(b *testing.B) {
	eachSize(b, func(body []byte) error { _, err := Decode[order](body); return err })
}

func BenchmarkUnmarshal(b *testing.B) {
	eachSize(b, func(body []byte) error { return json.Unmarshal(body, new(order)) })
}

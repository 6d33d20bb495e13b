package worker

import (
	"encoding/binary"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"
	"unicode/utf16"

	"github.com/drover/drover/internal/testkit"
)

const (
	sampleSecret   = "hunter2"
	sampleBroker   = "amqp://app:" + sampleSecret + "@127.0.0.1/"
	sampleStore    = "redis://:" + sampleSecret + "@127.0.0.1/"
	sampleConsumer = "consumers:\n  p:\n    broker: memory://\n    queue: q\n"
)

func setSampleEnv(t *testing.T) {
	t.Setenv("AMQP_URL", sampleBroker)
	t.Setenv("REDIS_URL", sampleStore)
}

func readText(t *testing.T, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	testkit.Must(t, err)
	return string(data)
}

func resolveYAML(text string) (Config, error) {
	c, err := parseConfig("f.yaml", []byte(text))
	if err != nil {
		return Config{}, err
	}
	return c.resolve(nil)
}

func mustResolveYAML(t *testing.T, text string) Config {
	t.Helper()
	c, err := resolveYAML(text)
	testkit.Must(t, err)
	return c
}

// wantProblems requires one line of err for each of want, starting with it.
func wantProblems(t *testing.T, err error, want ...string) {
	t.Helper()
	lines := strings.Split(fmt.Sprint(err), "\n")
	if len(lines) != len(want) || strings.Contains(fmt.Sprint(err), sampleSecret) {
		t.Fatalf("got\n%v\nwant, with no secret,\n%s", err, strings.Join(want, "\n"))
	}
	for i, line := range lines {
		if !strings.HasPrefix(line, want[i]) {
			t.Errorf("got  %s\nwant %s", line, want[i])
		}
	}
}

func TestReadConfigSample(t *testing.T) {
	setSampleEnv(t)
	want := Config{Listen: "127.0.0.1:9090", DrainTimeout: 40 * time.Second, Consumers: map[string]Consumer{
		"payments": {
			Broker: sampleBroker, Queue: "payments", Create: true, Concurrency: Concurrency{Min: 4, Max: 256},
			Timeout:     90 * time.Second,
			Retry:       Retry{MaxAttempts: 8, InitialDelay: 500 * time.Millisecond},
			Idempotency: Idempotency{Store: sampleStore, Key: "body.paymentId", Retention: 168 * time.Hour},
			Order:       Order{Key: "header.Account", Scope: OrderInProcess},
			Rate:        200, Fleet: Fleet{Store: sampleStore, Rate: 1.5, Concurrency: 100},
		},
		"receipts": {
			Broker: sampleBroker, Queue: "receipts", Concurrency: Concurrency{Max: 2},
			Retry: Retry{MaxAttempts: 8}, Envelope: "sns", Paused: true,
		},
	}}
	got, err := ReadConfig("testdata/drover.yaml")
	if got.file = (configFile{}); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, %v\nwant %+v", got, err, want)
	}
}

func TestReadConfigAsPeopleSaveIt(t *testing.T) {
	setSampleEnv(t)
	clean := readText(t, "testdata/drover.yaml")
	want := mustResolveYAML(t, clean)
	replace := func(pairs ...string) string { return strings.NewReplacer(pairs...).Replace(clean) }
	wide, _ := binary.Append(nil, binary.LittleEndian, utf16.Encode([]rune("\ufeff"+clean)))
	for name, text := range map[string]string{
		"CRLF":            replace("\n", "\r\n"),
		"BOM":             "\ufeff" + clean,
		"UTF-16":          string(wide),
		"trailing spaces": replace("\n", " \t\n"),
		"markers":         "---\n" + clean + "...\n---\n# nothing\n",
		"quotes":          replace(": 8", `: "8"`, "true", "'true'", ": 2\n", ": ' 2 '\n"),
		"letter case":     replace("true", "Yes", "off", "OFF", "sns", "SNS", "process", "Process", "body.", "Body.", "40s", "40S"),
		"spelled units":   replace("7d", "7 days", "1m30s", "1.5 min", "90/m", "5_400 / hour"),
		"leading zero":    replace(": 100}", ": 0100}"),
		"empty sections":  clean + "    breaker:\n    scale: {}\n    retry: ~\n",
		"merges":          "x-a: &a {queue: no, envelope: sns}\nx-b: &b {<<: *a, envelope: off}\n" + replace("envelope: sns", "<<: [*a, *b]"),
	} {
		got, err := resolveYAML(text)
		if got.file = want.file; err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%s: got %+v, %v", name, got, err)
		}
	}
}

func TestReadConfigRefusesSetting(t *testing.T) {
	setSampleEnv(t)
	t.Setenv("EMPTY", " ")
	t.Setenv("LONG", strings.Repeat("x", 9000))
	for line, want := range map[string]string{
		"concurency: 4":                 ".concurency: unknown key; did you mean concurrency?",
		"DeadLetter: d":                 ".DeadLetter: unknown key; did you mean dead_letter?",
		"max_attempts: 4":               ".max_attempts: unknown key; did you mean max_attempts indented under retry?",
		"prefetch: 4":                   ".prefetch: unknown key; check its indentation, or use one of broker, queue",
		"queue: again":                  ".queue: is already set on line 4",
		"? broker:" + sampleBroker:      ": a key is malformed",
		"timeout: 30":                   ".timeout: has no unit",
		"timeout: 1h30":                 ".timeout: is not a duration",
		"timeout: 1M":                   ".timeout: has the unit M",
		"timeout: 2w":                   ".timeout: has an unknown unit",
		"timeout: 0s":                   ".timeout: must be above 0",
		"timeout: 9999999999999d":       ".timeout: is out of range; use 1ms to 30d",
		"timeout: ${AMQP_URL}":          ".timeout: is not a duration",
		"timeout: [1s]":                 ".timeout: takes one value",
		"concurrency: 0":                ".concurrency: must be above 0",
		"concurrency: -3":               ".concurrency: must be above 0",
		"concurrency: 1,000":            ".concurrency: is not a whole number",
		"concurrency: 100001":           ".concurrency: is out of range",
		"concurrency:":                  ".concurrency: is blank",
		"concurrency: {min: 4}":         ".concurrency.max: is missing",
		"concurrency: {min: 4, max: x}": ".concurrency.max: is not a whole number",
		"concurrency: {min: 8, max: 4}": ".concurrency: min 8 is above max 4",
		"rate: 200":                     ".rate: is not a rate",
		"rate: 0/s":                     ".rate: must be above 0; to stop intake",
		"paused: maybe":                 ".paused: is neither true nor false",
		"breaker: off":                  ".breaker: is a section; indent its keys under it: disabled, max_open",
		"retry: [1]":                    ".retry: is a section, not a list",
		"<<: 1":                         ".<<: merges only sections",
		"dead_letter: q":                ".dead_letter: is the queue itself",
		"dead_letter: off":              ".dead_letter: is always on",
		"dead_letter: true":             ".dead_letter: is always on",
		"idempotency:":                  ".idempotency: is a section; indent its keys under it: store,",
		"order:":                        ".order: is a section; indent its keys under it: key, scope (to do without it, write off)",
		"order: {key: type}":            ".order.key: is type, which only an envelope has",
		`dead_letter: "a\nb"`:           ".dead_letter: holds a line break",
		"dead_letter: !secret d":        ".dead_letter: YAML tags are not supported",
		"dead_letter: “d”":              ".dead_letter: starts with a curly quote",
		"dead_letter: $NAME":            ".dead_letter: looks like a variable",
		"dead_letter: ${A:-b}":          ".dead_letter: has a malformed variable",
		"dead_letter: ${LONG}${LONG}":   ".dead_letter: is over the limit",
		"envelope: ${AMQP_URL}":         ".envelope: is not a known envelope",
		"order: {key: id}":              ".order.key: is not a key",
		"order: {scope: world}":         ".order.scope: is not a scope",
		"fleet: {rate: 5/s}":            ".fleet.store: is missing",

		"retry: {initial_delay: 1h, max_delay: 1m}": ".retry: initial_delay 1h is above max_delay 1m",
		"idempotency: {store: }":                    ".idempotency.store: is blank",
		"idempotency: {store: ''}":                  ".idempotency.store: is blank",
		"idempotency: {store: '${EMPTY}'}":          ".idempotency.store: ${EMPTY} is unset or empty",
		"idempotency: {key: id}":                    ".idempotency.store: is missing",
		"idempotency: {store: s, key: type}":        ".idempotency.key: is not a key",
		"idempotency: {store: s, scope: queue}":     ".idempotency.scope: is a name",
		"idempotency: ${REDIS_URL}":                 ".idempotency: is a section",
	} {
		t.Run(line, func(t *testing.T) {
			_, err := resolveYAML(sampleConsumer + "    " + line + "\n")
			wantProblems(t, err, "f.yaml:5: consumers.p"+want)
		})
	}
}

func TestReadConfigRefusesFile(t *testing.T) {
	bomb, crowd := "x-0: &a0 {}\n", "consumers:\n"
	for i := range 12 {
		bomb += fmt.Sprintf("x-%d: &a%[1]d {<<: [%s]}\n", i+1, strings.Repeat(fmt.Sprintf("*a%d,", i), 9))
	}
	for i := range maxConsumers + 1 {
		crowd += fmt.Sprintf("  c%d:\n", i)
	}
	for name, c := range map[string]struct{ text, want string }{
		"empty":         {"# nothing\n", "f.yaml: the file is empty"},
		"no consumers":  {"consumers:\n", "f.yaml:1: consumers: has no consumer"},
		"no queue":      {"consumers:\n  p:\n", "f.yaml:2: consumers.p.queue: is missing"},
		"no broker":     {"consumers:\n  p: {queue: q}\n", "f.yaml:2: consumers.p.broker: is missing"},
		"port alone":    {"listen: 9090\n" + sampleConsumer, "f.yaml:1: listen: is not an address"},
		"a URL":         {sampleBroker, "f.yaml:1: the file holds no settings"},
		"two documents": {sampleConsumer + "---\n" + sampleConsumer, "f.yaml:5: a second YAML document"},
		"tab":           {sampleConsumer + "\tpaused: true\n", "f.yaml:5: not valid YAML: the line is indented with a tab"},
		"bare variable": {sampleConsumer + "    fleet: {store: ${A}}\n", "f.yaml:5: not valid YAML: a variable inside { }"},
		"pasted space":  {"listen:\u00a0off\n" + sampleConsumer, "f.yaml:1: not valid YAML: the line holds a no-break space"},
		"fence":         {"```yaml\n" + sampleConsumer, "f.yaml:1: not valid YAML: the line is a Markdown fence"},
		"Latin-1":       {"# caf\xe9 au lait\n", "f.yaml: not valid YAML: invalid trailing UTF-8 octet; save the file as"},
		"no anchor":     {"listen: *" + sampleSecret, "f.yaml: not valid YAML: an alias has no anchor"},
		"deep":          {"listen: " + strings.Repeat("[", 20_000), "f.yaml: not valid YAML: exceeded max depth"},
		"merge loop":    {"defaults: &a {<<: *a}\n", "f.yaml:1: defaults: the file expands past the limit"},
		"merge bomb":    {bomb + "defaults: *a12\n", "f.yaml:14: defaults: the file expands past the limit"},
		"crowd":         {crowd, "f.yaml:1: consumers: is over the limit of 1000"},
	} {
		t.Run(name, func(t *testing.T) {
			_, err := resolveYAML(c.text)
			wantProblems(t, err, c.want)
		})
	}

	path := filepath.Join(t.TempDir(), "big.yaml")
	writeText(t, path, sampleConsumer+strings.Repeat("#", 1<<20))
	_, err := ReadConfig(path)
	wantProblems(t, err, "read config: "+path+": the file is over the limit")
}

func TestReadConfigReportsEachMistakeOnce(t *testing.T) {
	t.Setenv("DROVER_CONSUMERS_A_RATE", "fast")
	_, err := parseConfig("f.yaml", []byte(`defaults:
  timeout: 99d
  retry: {max_delay: 5}
consumers:
  a: {queue: "${NO_SUCH_QUEUE}"}
  b: {queue: b, pause: true}
`))
	wantProblems(t, err,
		"DROVER_CONSUMERS_A_RATE: consumers.a.rate: is not a rate",
		"f.yaml:2: defaults.timeout: is out of range",
		"f.yaml:3: defaults.retry.max_delay: has no unit",
		"f.yaml:5: consumers.a.queue: ${NO_SUCH_QUEUE} is unset",
		"f.yaml:6: consumers.b.pause: unknown key")
}

func TestReadConfigExpandsValuesOnly(t *testing.T) {
	t.Setenv("ODD", "a: {b} #c ${D}\n")
	got := mustResolveYAML(t, sampleConsumer+"    dead_letter: $${E}-${ODD}-$$f # ${UNSET}\n").Consumers["p"].DeadLetter
	if want := "${E}-a: {b} #c ${D}-$$f"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestReadConfigOverrides(t *testing.T) {
	t.Setenv("AMQP_URL", sampleBroker)
	t.Setenv("REDIS_URL", "")
	for name, value := range map[string]string{
		"LISTEN":                             "off",
		"DEFAULTS_TIMEOUT":                   "1h",
		"DEFAULTS_IDEMPOTENCY_STORE":         "redis://${literal}",
		"CONSUMERS_PAYMENTS_FLEET":           "off",
		"CONSUMERS_PAYMENTS_CONCURRENCY_MAX": "64",
		"CONSUMERS_PAYMENTS_CREATE":          "false",
		"CONSUMERS_RECEIPTS_CONCURRENCY":     "32",
		// Kubernetes sets these for Services named drover and drover-consumers.
		"PORT": "tcp://10.0.0.1:80", "SERVICE_HOST": "10.0.0.1",
		"CONSUMERS_PORT_80_TCP_ADDR": "10.0.0.2", "CONSUMERS_SERVICE_PORT_HTTP": "80",
	} {
		t.Setenv("DROVER_"+name, value)
	}
	c := mustResolveYAML(t, readText(t, "testdata/drover.yaml"))
	p, r := c.Consumers["payments"], c.Consumers["receipts"]
	got := []any{c.Listen, p.Timeout, r.Timeout, p.Idempotency.Store, p.Fleet, p.Concurrency, p.Create, r.Concurrency}
	want := []any{"", 90 * time.Second, time.Hour, "redis://${literal}", Fleet{}, Concurrency{4, 64}, false, Concurrency{32, 32}}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got  %v\nwant %v", got, want)
	}
}

func TestReadConfigRefusesOverride(t *testing.T) {
	for name, want := range map[string]string{
		"DROVER_CONSUMERS_P_FLEET_RATE":        "could mean consumers.p.fleet.rate or consumers.p-fleet.rate",
		"DROVER_CONSUMER_P_RATE":               "matches no setting; did you mean DROVER_CONSUMERS_P_RATE?",
		"DROVER_CONSUMERS_OTHER_RATE":          "matches no setting; check it",
		"DROVER_DEFAULTS_PREFETCH":             "matches no setting; check it",
		"DROVER_CONSUMERS_P_IDEMPOTENCY_STORE": "consumers.p.idempotency.store: is blank",
		"DROVER_CONSUMERS_P_CONCURRENCY_MAX":   "consumers.p.concurrency: is also set by DROVER_CONSUMERS_P_CONCURRENCY",
	} {
		t.Run(name, func(t *testing.T) {
			t.Setenv("DROVER_CONSUMERS_P_CONCURRENCY", "2")
			t.Setenv(name, "")
			_, err := resolveYAML(sampleConsumer + "  p-fleet: {broker: b, queue: q}\n")
			wantProblems(t, err, name+": "+want)
		})
	}
}

func FuzzParseConfig(f *testing.F) {
	f.Add(sampleConsumer + "    rate: 1/s\n    <<: &a {timeout: 1h, order: {key: body.a}}\ndefaults: *a\n")
	f.Fuzz(func(t *testing.T, text string) {
		c, err := resolveYAML(text)
		if err != nil {
			return
		}
		for name, consumer := range c.Consumers {
			if again := consumer.WithDefaults(); again != consumer || consumer.Concurrency.Min < 1 || consumer.Timeout <= 0 {
				t.Errorf("%s was accepted as %+v, and with defaults is %+v", name, consumer, again)
			}
		}
	})
}

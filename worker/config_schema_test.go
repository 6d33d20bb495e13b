package worker

import (
	"encoding/json"
	"flag"
	"reflect"
	"regexp"
	"strings"
	"testing"
	"time"

	generator "github.com/invopop/jsonschema"
	validator "github.com/santhosh-tekuri/jsonschema/v6"
	"go.yaml.in/yaml/v3"

	"github.com/drover/drover/internal/settings"
)

const (
	schemaPath    = "../drover.schema.json"
	configDocPath = "../docs/config.md"
)

var updateSchema = flag.Bool("update-schema", false, "rewrite drover.schema.json")

func generateSchema(t *testing.T) string {
	root := reflect.TypeFor[Config]()
	reflector := generator.Reflector{FieldNameTag: "yaml", RequiredFromJSONSchemaTags: true, Anonymous: true, ExpandedStruct: true}
	if err := reflector.AddGoComments(root.PkgPath(), "."); err != nil {
		t.Fatal(err)
	}
	schema := reflector.ReflectFromType(root)
	schema.Title = "Drover configuration"
	schema.PatternProperties = map[string]*generator.Schema{"^x-": generator.TrueSchema}
	addYAMLForms(schema, root, schema.Definitions)
	data, err := json.MarshalIndent(schema, "", "  ")
	if err != nil {
		t.Fatal(err)
	}
	return string(data) + "\n"
}

// addYAMLForms replaces each field's Go type with the ways that a file writes it.
func addYAMLForms(section *generator.Schema, t reflect.Type, definitions generator.Definitions) {
	text := func(pattern string) *generator.Schema { return &generator.Schema{Type: "string", Pattern: pattern} }
	count := &generator.Schema{Type: "integer", Minimum: "1"}
	for f := range settings.Fields(t) {
		property := section.Properties.Value(f.Key)
		description := strings.ReplaceAll(property.Description, "\n", " ")
		property.Description = ""
		forms := []*generator.Schema{property}
		switch typ := f.In(reflect.New(t).Interface()).Type(); {
		case typ == reflect.TypeFor[time.Duration]():
			forms[0] = text(`^(` + decimalPattern + ` *[A-Za-z]+ *)+$`)
		case typ == reflect.TypeFor[Rate]():
			forms[0] = text(`^[0-9_.]+ */ *[A-Za-z]+$`)
		case typ == reflect.TypeFor[OrderScope]():
			forms[0] = &generator.Schema{Enum: []any{OrderInQueue, OrderInProcess}}
		case f.Key == "envelope":
			forms[0] = &generator.Schema{Enum: []any{"sns", "eventbridge", "cloudevents", "masstransit"}}
		case typ.Kind() == reflect.Int:
			forms[0] = count
		case typ.Kind() == reflect.String:
			forms[0] = text(`\S`)
		case typ.Kind() == reflect.Struct:
			addYAMLForms(definitions[typ.Name()], typ, definitions)
			if f.Has("single") {
				forms = append(forms, count)
			} else if !f.Has("off") {
				forms = append(forms, &generator.Schema{Type: "null"})
			}
		}
		if f.Has("off") {
			forms = append(forms, &generator.Schema{Const: "off"})
		}
		if forms[0].Pattern != `\S` && (f.Has("single") || property.Ref == "" && property.Type != "object") {
			forms = append(forms, text(`\$\{\w+\}`))
		}
		section.Properties.Set(f.Key, &generator.Schema{Description: description, AnyOf: forms})
	}
}

func TestSchemaIsCurrent(t *testing.T) {
	schema := generateSchema(t)
	if *updateSchema {
		writeText(t, schemaPath, schema)
	}
	if readText(t, schemaPath) != schema {
		t.Error("drover.schema.json is out of date; run: go test ./worker -run TestSchemaIsCurrent -update-schema")
	}
}

func documentedConfigs(t *testing.T) []string {
	var samples []string
	for _, block := range regexp.MustCompile("(?s)```yaml\n(.*?)```").FindAllStringSubmatch(readText(t, configDocPath), -1) {
		samples = append(samples, block[1])
	}
	if samples == nil {
		t.Fatal("the page has no YAML")
	}
	return samples
}

func TestSchemaJudgesFiles(t *testing.T) {
	schema, err := validator.NewCompiler().Compile(schemaPath)
	if err != nil {
		t.Fatal(err)
	}
	validate := func(text string) error {
		var value any
		if err := yaml.Unmarshal([]byte(text), &value); err != nil {
			t.Fatal(err)
		}
		return schema.Validate(value)
	}
	for _, text := range append(documentedConfigs(t), readText(t, "testdata/drover.yaml"),
		sampleConsumer+"    concurrency: ${N}\n    paused: ${PAUSED}\n    retry:\n") {
		if err := validate(text); err != nil {
			t.Errorf("%s\n%v", text, err)
		}
	}
	for _, line := range []string{
		"concurency: 4", "concurrency: 0", "concurrency: {mni: 1}", "timeout: 30", "timeout: soon", "rate: 200", "paused: maybe",
		"envelope: soap", "order: {scope: world}", "idempotency: {store: }", "breaker: off", "idempotency:",
	} {
		if validate(sampleConsumer+"    "+line) == nil {
			t.Errorf("accepted %s", line)
		}
	}
}

func TestDocumentedConfigsLoad(t *testing.T) {
	setSampleEnv(t)
	for _, text := range documentedConfigs(t) {
		mustResolveYAML(t, text)
	}
}

func TestEverySettingIsDocumented(t *testing.T) {
	page, resolved := readText(t, configDocPath), mustResolveYAML(t, sampleConsumer).Consumers["p"]
	for _, setting := range consumerSettings {
		byDefault, change := `[^|]+`, "restart"
		if value := setting.In(&resolved); !setting.In(&consumerDefaults).IsZero() {
			byDefault = formatSetting(value.Interface())
		}
		if setting.Has("live") {
			change = "live"
		}
		row := "`" + setting.Key + "` \\| " + byDefault + ` \| ` + change
		if !regexp.MustCompile(row).MatchString(page) {
			t.Errorf("no row matches %s", row)
		}
	}
}

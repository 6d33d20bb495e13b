package project

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/drover/drover/internal/testkit"
)

const (
	module = "github.com/drover/drover"
	root   = "../.."
)

func run(t *testing.T, dir string, env []string, command ...string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), command[0], command[1:]...)
	cmd.Dir, cmd.Env = dir, append(os.Environ(), env...)
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%q: %v\n%s", command, err, out)
	}
	return string(out)
}

func read(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	testkit.Must(t, err)
	return string(text)
}

func TestImportsPointOneWay(t *testing.T) {
	const (
		amqp, aws, azure = "github.com/rabbitmq/", "github.com/aws/", "github.com/Azure/"
		redis, pgx       = "github.com/redis/", "github.com/jackc/"
	)
	sdks := []string{amqp, aws, azure, redis, pgx}
	policy := []string{module + "/worker", module + "/middleware"}
	allBut := func(own string) []string {
		return slices.Concat(policy, slices.DeleteFunc(slices.Clone(sdks), func(sdk string) bool { return sdk == own }))
	}
	for pkg, barred := range map[string][]string{
		"worker":                 sdks,
		"middleware":             slices.Concat(sdks, policy[:1]),
		"transport":              slices.Concat(sdks, policy, []string{module + "/idempotency"}),
		"idempotency":            slices.Concat(sdks, policy, []string{module + "/transport"}),
		"transport/memory":       allBut(""),
		"transport/rabbitmq":     allBut(amqp),
		"transport/sqs":          allBut(aws),
		"transport/servicebus":   allBut(azure),
		"idempotency/memstore":   allBut(""),
		"idempotency/redisstore": allBut(redis),
		"idempotency/pgstore":    allBut(pgx),
		"cmd/drover":             nil,
	} {
		barred = slices.Concat(barred, []string{module + "/internal/testserver", module + "/internal/testkit", "go.uber.org/goleak"})
		for dep := range strings.FieldsSeq(run(t, root, nil, "go", "list", "-deps", "./"+pkg)) {
			if slices.ContainsFunc(barred, func(prefix string) bool { return strings.HasPrefix(dep, prefix) }) {
				t.Errorf("%s links %s", pkg, dep)
			}
		}
	}
}

func TestTheModuleHasNoReplaceAndNoPeers(t *testing.T) {
	if found := regexp.MustCompile(`(?m)^replace|watermill|gocloud`).FindString(read(t, root+"/go.mod")); found != "" {
		t.Errorf("go.mod has %q", found)
	}
}

func TestLinksInTheDocsResolve(t *testing.T) {
	pages, _ := filepath.Glob(root + "/docs/*.md")
	link := regexp.MustCompile(`\]\(([^):#]*)(?:#([^)]+))?\)`)
	heading := regexp.MustCompile(`(?m)^#+ (.*)$`)
	dropped := regexp.MustCompile(`[^a-z0-9 _-]`)
	for _, page := range append(pages, root+"/README.md", root+"/CHANGELOG.md") {
		for _, match := range link.FindAllStringSubmatch(read(t, page), -1) {
			target := page
			if match[1] != "" {
				target = filepath.Join(filepath.Dir(page), match[1])
			}
			if _, err := os.Stat(target); err != nil {
				t.Errorf("%s: %v", page, err)
			} else if match[2] != "" && !slices.ContainsFunc(heading.FindAllStringSubmatch(read(t, target), -1), func(h []string) bool {
				return strings.ReplaceAll(dropped.ReplaceAllString(strings.ToLower(h[1]), ""), " ", "-") == match[2]
			}) {
				t.Errorf("%s: %s has no heading %q", page, target, match[2])
			}
		}
	}
}

package project

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	modules "golang.org/x/mod/module"
	"golang.org/x/mod/zip"

	"github.com/drover/drover/internal/testkit"
	"github.com/drover/drover/internal/testserver"
	"github.com/drover/drover/internal/testserver/rabbitserver"
	"github.com/drover/drover/internal/testserver/redisserver"
)

// TestANewcomerCanFollowTheREADME runs the README's own program, config and
// commands in an empty folder, against a published copy of this working tree.
func TestANewcomerCanFollowTheREADME(t *testing.T) {
	broker := rabbitserver.Private(t)
	for i, publish := range []func(t *testing.T, tree, version string) []string{publishByGit, publishByProxy} {
		// The module cache is shared, so each run needs a version that it has never seen.
		version := fmt.Sprintf("v0.%d.%d", time.Now().Unix(), i)
		bin := t.TempDir()
		env := append(publish(t, snapshot(t, version), version),
			"GOBIN="+bin, "PATH="+bin+":"+os.Getenv("PATH"), "GOWORK=off", "GONOSUMDB="+module,
			"AMQP_URL="+broker.URL(), "REDIS_URL="+redisserver.New(t, redisserver.Options{}).URL())
		t.Cleanup(func() { evict(version) })
		followREADME(t, env)
		testkit.Must(t, broker.Delete("payments", "payments.dlq"))
	}
}

func followREADME(t *testing.T, env []string) {
	dir := t.TempDir()
	write(t, dir+"/main.go", block(t, "package main"))
	write(t, dir+"/drover.yaml", block(t, "consumers:"))
	run(t, dir, env, "sh", "-ec", block(t, "go mod init"))

	cmd := exec.Command("./payments")
	cmd.Dir, cmd.Env = dir, append(os.Environ(), env...)
	service, err := testserver.Start(cmd)
	testkit.Must(t, err)
	defer service.Kill()
	await := func(text string) {
		testkit.Must(t, service.Await(func() error {
			if !strings.Contains(service.Output(), text) {
				return fmt.Errorf("it has not logged %q", text)
			}
			return nil
		}))
	}

	await("consuming")
	run(t, dir, env, "sh", "-ec", block(t, "drover send"))
	await(`charging 250 under key "p-1"`)
	await("dead-lettered")
	if out := run(t, dir, env, "sh", "-c", "drover dlq list payments"); !strings.Contains(out, "amount must be positive") {
		t.Errorf("dlq list printed:\n%s", out)
	}
	service.Signal(syscall.SIGTERM)
	if <-service.Exited(); !cmd.ProcessState.Success() {
		t.Errorf("the service ended with %v:\n%s", cmd.ProcessState, service.Output())
	}
}

// block returns the README's code block that starts with prefix.
func block(t *testing.T, prefix string) string {
	t.Helper()
	match := regexp.MustCompile("(?s)```\\w+\n(" + regexp.QuoteMeta(prefix) + ".*?)```").FindStringSubmatch(read(t, root+"/README.md"))
	if match == nil {
		t.Fatalf("the README has no block that starts with %q", prefix)
	}
	return match[1]
}

// snapshot commits the working tree to a new repository, under a tag.
func snapshot(t *testing.T, version string) string {
	tree := t.TempDir()
	run(t, tree, nil, "git", "init", "--quiet")
	git := []string{"git", "--git-dir", tree + "/.git", "-c", "user.name=test", "-c", "user.email=test@example.com"}
	run(t, root, nil, append(git, "--work-tree", ".", "add", "--all")...)
	run(t, tree, nil, append(git, "commit", "--quiet", "--no-gpg-sign", "--message", "Snapshot")...)
	run(t, tree, nil, append(git, "tag", "--no-sign", version)...)
	return tree
}

func publishByGit(_ *testing.T, tree, _ string) []string {
	return []string{
		"GONOPROXY=" + module, "GIT_ALLOW_PROTOCOL=file", "GIT_CONFIG_COUNT=1",
		"GIT_CONFIG_KEY_0=url.file://" + tree + ".insteadOf", "GIT_CONFIG_VALUE_0=https://" + module,
	}
}

func publishByProxy(t *testing.T, tree, version string) []string {
	var archive bytes.Buffer
	testkit.Must(t, zip.CreateFromVCS(&archive, modules.Version{Path: module, Version: version}, tree, version, ""))
	proxy := t.TempDir()
	for name, content := range map[string]string{
		"list":            version,
		version + ".info": fmt.Sprintf(`{"Version": %q}`, version),
		version + ".mod":  read(t, root+"/go.mod"),
		version + ".zip":  archive.String(),
	} {
		write(t, filepath.Join(proxy, module, "@v", name), content)
	}
	return []string{"GOPROXY=file://" + proxy + "," + strings.TrimSpace(run(t, root, nil, "go", "env", "GOPROXY"))}
}

// evict takes a version out of the module cache, whose files are read-only.
func evict(version string) {
	const script = `cd "$(go env GOMODCACHE)" || exit; chmod -R u+w "$1@$2"; rm -rf "$1@$2" "cache/download/$1/@v/$2".* "cache/download/$1/@v/list"`
	_ = exec.Command("sh", "-c", script, "sh", module, version).Run()
}

func write(t *testing.T, path, content string) {
	t.Helper()
	testkit.Must(t, os.MkdirAll(filepath.Dir(path), 0o755))
	testkit.Must(t, os.WriteFile(path, []byte(content), 0o644))
}

package worker

import (
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/drover/drover/internal/testkit"
)

func writeText(t *testing.T, path, text string) {
	t.Helper()
	testkit.Must(t, os.WriteFile(path, []byte(text), 0o600))
}

func yamlWithConcurrency(n int) string {
	return fmt.Sprintf("%s    concurrency: %d\n", sampleConsumer, n)
}

// followForTest returns a func that waits 1.5s and requires that followConfig
// made one call meanwhile, whose outcome holds want, or none if want is empty.
func followForTest(t *testing.T, path string) (expect func(want string)) {
	calls := make(chan string, 100)
	go followConfig(t.Context(), path, func(c Config, err error) {
		calls <- fmt.Sprintf("concurrency %d, error %v", c.Consumers["p"].Concurrency.Max, err)
	})
	return func(want string) {
		t.Helper()
		time.Sleep(1500 * time.Millisecond)
		synctest.Wait()
		var got []string
		for len(calls) > 0 {
			got = append(got, <-calls)
		}
		if len(got) != min(len(want), 1) || !strings.Contains(strings.Join(got, ""), want) {
			t.Fatalf("got calls %q, want %q", got, want)
		}
	}
}

func TestFollowConfigWrittenInPlace(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path := filepath.Join(t.TempDir(), "drover.yaml")
		writeText(t, path, yamlWithConcurrency(16))
		expect := followForTest(t, path)
		expect("concurrency 16,")
		for _, step := range []struct{ text, want string }{
			{yamlWithConcurrency(16), ""},
			{yamlWithConcurrency(4), "concurrency 4,"},
			{yamlWithConcurrency(-3), "must be above 0"},
			{yamlWithConcurrency(-3), ""},
			{"", "is empty"},
			{strings.TrimSuffix(yamlWithConcurrency(48), "8\n"), "stops in mid-line"},
			{yamlWithConcurrency(48), "concurrency 48,"},
			{yamlWithConcurrency(8) + "...\n", "concurrency 8,"},
			{sampleConsumer, "lost its last line"},
		} {
			writeText(t, path, step.text)
			expect(step.want)
		}

		testkit.Must(t, os.Remove(path))
		expect("read config")
		expect("")
		writeText(t, path, yamlWithConcurrency(8)+"...\n")
		expect("concurrency 8,")
	})
}

func TestFollowConfigWaitsForASlowWriter(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path := filepath.Join(t.TempDir(), "drover.yaml")
		writeText(t, path, yamlWithConcurrency(16))
		expect := followForTest(t, path)
		expect("concurrency 16,")
		written := ""
		for line := range strings.Lines(yamlWithConcurrency(48)) {
			time.Sleep(900 * time.Millisecond)
			written += line
			writeText(t, path, written)
		}
		expect("concurrency 48,")
	})
}

func TestFollowConfigReplaced(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		t.Chdir(t.TempDir())
		// The kubelet writes a new folder, then swaps the ..data link to it.
		publish := func(n int) {
			folder := fmt.Sprint("..", n)
			testkit.Must(t, os.Mkdir(folder, 0o700))
			writeText(t, folder+"/drover.yaml", yamlWithConcurrency(n))
			testkit.Must(t, os.Symlink(folder, "..data_tmp"))
			testkit.Must(t, os.Rename("..data_tmp", "..data"))
		}
		publish(16)
		testkit.Must(t, os.Symlink("..data/drover.yaml", "drover.yaml"))
		expect := followForTest(t, "drover.yaml")
		expect("concurrency 16,")
		publish(4)
		expect("concurrency 4,")

		writeText(t, "next", strings.TrimSpace(yamlWithConcurrency(48)))
		testkit.Must(t, os.Rename("next", "drover.yaml"))
		expect("concurrency 48,")
	})
}

func TestUpdateHoldsUntilTheFileChanges(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path := filepath.Join(t.TempDir(), "drover.yaml")
		writeText(t, path, yamlWithConcurrency(16))
		w, err := Load(path, WithLogger(slog.New(slog.DiscardHandler)))
		testkit.Must(t, err)
		testkit.Must(t, w.Update(Config{Consumers: map[string]Consumer{"p": {Broker: "memory://", Queue: "q", Concurrency: Concurrency{Max: 2}}}}))
		go followConfig(t.Context(), path, w.reload)

		for _, step := range []struct{ written, want int }{{16, 2}, {4, 4}, {16, 16}} {
			writeText(t, path, yamlWithConcurrency(step.written))
			time.Sleep(1500 * time.Millisecond)
			synctest.Wait()
			if got := w.config.Consumers["p"].Concurrency.Max; got != step.want {
				t.Errorf("with %d in the file, concurrency is %d, want %d", step.written, got, step.want)
			}
		}
	})
}

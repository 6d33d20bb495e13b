package worker

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"time"
)

// Polling sees every kind of change on every file system. A change is reported
// once it has stood still for a second, so within 1.25s.
const (
	configPollInterval = 250 * time.Millisecond
	configSteadyPolls  = 4
)

// followConfig calls changed each time the file comes to rest with another
// content or error, until ctx ends. It cannot know what the caller has read
// before, so the first call is for the file as it finds it, changed or not.
func followConfig(ctx context.Context, path string, changed func(Config, error)) {
	ticker := time.NewTicker(configPollInterval)
	defer ticker.Stop()

	latest := snapshotConfig(path)
	whole, steady := latest, 0
	var reported *configSnapshot
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		now := snapshotConfig(path)
		if !now.equal(latest) {
			latest, steady = now, 0
			continue
		}
		steady++
		if steady < configSteadyPolls {
			continue
		}
		if len(now.data) > 0 {
			if now.err = now.cutShort(whole, path); now.err == nil {
				whole = now
			}
		}
		if reported != nil && now.equal(*reported) {
			continue
		}
		reported = &now
		if now.err != nil {
			changed(Config{}, now.err)
		} else {
			changed(parseConfig(path, now.data))
		}
	}
}

// configSnapshot is the outcome of one read of the file.
type configSnapshot struct {
	data []byte
	file os.FileInfo
	err  error
}

func snapshotConfig(path string) configSnapshot {
	file, err := os.Stat(path)
	if err == nil && !file.Mode().IsRegular() {
		// Opening a pipe would block, past the end of the context.
		return configSnapshot{err: fmt.Errorf("%s: not a regular file, so changes to it are not followed", path)}
	}
	data, err := readConfigFile(path)
	return configSnapshot{data, file, err}
}

func (s configSnapshot) equal(other configSnapshot) bool {
	return bytes.Equal(s.data, other.data) && fmt.Sprint(s.err) == fmt.Sprint(other.err)
}

// cutShort catches a write in place that stalled where the file still parses,
// such as after the 4 of "concurrency: 48": the file has lost the ending that
// it had when it was whole. A file that replaces another arrives complete.
func (s configSnapshot) cutShort(whole configSnapshot, path string) error {
	if !os.SameFile(s.file, whole.file) {
		return nil
	}
	hadBreak, hadMarker := whole.ending()
	switch hasBreak, hasMarker := s.ending(); {
	case hadMarker && !hasMarker:
		return fmt.Errorf(`%s: the file looks half-written, as it has lost its last line, "..."; put that back`, path)
	case hadBreak && !hasBreak && !hasMarker:
		return fmt.Errorf("%s: the file looks half-written, as it stops in mid-line; end it with a line break", path)
	}
	return nil
}

// ending reports whether the file ends with a line break, and with YAML's end marker.
func (s configSnapshot) ending() (lineBreak, marker bool) {
	text := bytes.ReplaceAll(s.data, []byte{0}, nil) // UTF-16 pads these characters with zeros.
	return bytes.HasSuffix(text, []byte("\n")), bytes.HasSuffix(bytes.TrimSpace(text), []byte("\n..."))
}

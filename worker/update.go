package worker

import (
	"fmt"
	"strings"
)

// Update applies a new config with no handler interrupted. It applies all of
// it or none: a config that is invalid, or that changes a setting which needs
// a restart, changes nothing, and the error says why.
//
// On a worker made by [Load], the new config holds until the file changes.
func (w *Worker) Update(config Config) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	config.file.digest = w.config.file.digest
	return w.noteReload(w.update(config))
}

// reload takes the result of reading the config file again.
func (w *Worker) reload(config Config, err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if err == nil && config.file.digest != w.config.file.digest {
		err = w.update(config)
	}
	if w.noteReload(err) != nil {
		w.options.log.Error("config not reloaded; the old one stays", "error", err.Error())
	}
}

// noteReload keeps the metrics, and returns err.
func (w *Worker) noteReload(err error) error {
	w.reloadFailing.Store(err != nil)
	if err != nil {
		w.reloadFailures.Add(1)
	}
	return err
}

// update is called with w.mu held.
func (w *Worker) update(config Config) error {
	config, err := config.resolve(w.options.provided())
	if err != nil {
		return err
	}
	live, restart := w.config.changes(config)
	if len(restart) > 0 {
		return fmt.Errorf("these changes need a restart; undo them to apply the rest: %s", strings.Join(restart, "; "))
	}

	w.config = config
	for name, c := range w.consumers {
		c.configure(config.Consumers[name])
	}
	for _, change := range live {
		w.options.log.Info("config changed", "change", change)
	}
	return nil
}

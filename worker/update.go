package worker

import (
	"fmt"
	"strings"
)

// Update applies a new config with no handler interrupted. It applies all of
// it or none: a config that is invalid, or that changes a setting which needs
// a restart, changes nothing, and the error says why.
func (w *Worker) Update(config Config) error {
	err := w.update(config)
	w.reloadFailing.Store(err != nil)
	if err != nil {
		w.reloadFailures.Add(1)
	}
	return err
}

func (w *Worker) update(config Config) error {
	config, err := config.resolve(w.options.provided())
	if err != nil {
		return err
	}
	w.mu.Lock()
	defer w.mu.Unlock()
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

// reload takes the result of reading the config file again.
func (w *Worker) reload(config Config, err error) {
	if err == nil {
		err = w.update(config)
	}
	w.reloadFailing.Store(err != nil)
	if err != nil {
		w.reloadFailures.Add(1)
		w.options.log.Error("config not reloaded; the old one stays", "error", err.Error())
	}
}

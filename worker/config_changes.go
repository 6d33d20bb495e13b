package worker

import (
	"fmt"
	"maps"
	"reflect"
	"slices"
)

// changes describes how next differs from c, a line for each setting, split by
// whether a running worker can apply it. Both are resolved.
func (c Config) changes(next Config) (live, restart []string) {
	if c.Listen != next.Listen {
		restart = append(restart, describeChange("listen", c.Listen, next.Listen))
	}
	if c.DrainTimeout != next.DrainTimeout {
		live = append(live, describeChange("drain_timeout", c.DrainTimeout, next.DrainTimeout))
	}
	for _, name := range slices.Sorted(maps.Keys(c.Consumers)) {
		before := c.Consumers[name]
		after, kept := next.Consumers[name]
		if !kept {
			restart = append(restart, consumerKey(name)+": removed")
			continue
		}
		for _, setting := range consumerSettings {
			from, to := setting.In(&before).Interface(), setting.In(&after).Interface()
			if from == to {
				continue
			}
			if line := describeChange(consumerKey(name)+"."+setting.Key, from, to); setting.Has("live") {
				live = append(live, line)
			} else {
				restart = append(restart, line)
			}
		}
	}
	for _, name := range slices.Sorted(maps.Keys(next.Consumers)) {
		if _, known := c.Consumers[name]; !known {
			restart = append(restart, consumerKey(name)+": added")
		}
	}
	return live, restart
}

// describeChange shows no free text, which may be a URL.
func describeChange(key string, from, to any) string {
	if _, isText := from.(string); isText {
		return key + ": changed"
	}
	show := func(value any) string {
		if _, isSwitch := value.(bool); !isSwitch && reflect.ValueOf(value).IsZero() {
			return "unset"
		}
		return formatSetting(value)
	}
	return fmt.Sprintf("%s: %s -> %s", key, show(from), show(to))
}

package worker

import (
	"crypto/sha256"
	"fmt"

	"github.com/drover/drover/internal/settings"
)

// ReadConfig reads a YAML file, expands each ${NAME} in its values and applies
// the DROVER_* environment variables. The file's defaults are merged into each
// consumer, which leaves Defaults empty; what neither sets stays zero.
//
// The error lists every mistake, a line each, with its place and its remedy.
// A missing broker or store is left for New to report, as options can supply them.
func ReadConfig(path string) (Config, error) {
	data, err := readConfigFile(path)
	if err != nil {
		return Config{}, err
	}
	return parseConfig(path, data)
}

func readConfigFile(path string) ([]byte, error) {
	data, err := settings.ReadFile(path)
	if err != nil {
		return nil, fmt.Errorf("read config: %w", err)
	}
	return data, nil
}

func parseConfig(path string, data []byte) (Config, error) {
	doc, err := settings.Parse[Config](path, data)
	if err != nil {
		return Config{}, err
	}
	doc.Override("DROVER")
	// Only the document can tell a consumer's false or off from nothing at all.
	doc.Inherit("defaults", "consumers")
	c, origins := doc.Decode(parseSetting)
	c.file = configFile{sha256.Sum256(data), origins}

	check := configCheck{origins, &doc.Problems}
	check.values("defaults", c.Defaults)
	c.Defaults = Consumer{}
	check.config(c.withDefaults())
	if err := doc.Problems.Err(); err != nil {
		return Config{}, err
	}
	return c, nil
}

// problem puts key, such as "consumers.payments.broker", and the place where it
// was written before err.
func (c Config) problem(key string, err error) error {
	return c.file.origins.Of(key).Wrap(err)
}

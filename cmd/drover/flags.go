package main

import (
	"errors"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/drover/drover/internal/ops"
)

// addFlag adds a flag that parse checks. None takes an empty value, so an unset
// shell variable cannot widen a filter, and none may be given twice.
func addFlag[T comparable](cmd *cobra.Command, into *T, name string, parse func(string) (T, error), usage string) {
	given := false
	cmd.Flags().Func(name, usage, func(text string) (err error) {
		if given {
			return errors.New("give it only once")
		}
		given = true
		*into, err = parse(text)
		return err
	})
}

func parseText(text string) (string, error) {
	if strings.TrimSpace(text) == "" {
		return "", errors.New("it is empty")
	}
	return text, nil
}

func parseCount(text string) (int, error) {
	n, err := strconv.Atoi(text)
	if err != nil || n <= 0 {
		return 0, errors.New("write a whole number above 0")
	}
	return n, nil
}

// parseDuration also takes days.
func parseDuration(text string) (time.Duration, error) {
	const longest = 100 * 365 * 24 * time.Hour
	unit := time.Duration(1)
	if days, ok := strings.CutSuffix(text, "d"); ok && strings.Trim(days, "0123456789.") == "" {
		text, unit = days+"h", 24
	}
	d, err := time.ParseDuration(text)
	if err != nil || d <= 0 || d > longest/unit {
		return 0, errors.New("write a duration above 0, like 250ms, 90m, 1h30m or 7d")
	}
	return d * unit, nil
}

// parseRate returns a number a second. A plain number is one already.
func parseRate(text string) (float64, error) {
	number, unit, _ := strings.Cut(text, "/")
	seconds := map[string]float64{"": 1, "s": 1, "m": 60, "h": 3600}[unit]
	n, err := strconv.ParseFloat(number, 64)
	if err != nil || seconds == 0 || n <= 0 || math.IsNaN(n) || math.IsInf(n, 0) {
		return 0, errors.New("write a rate above 0, like 200/s, 30/m or 100/h")
	}
	return n / seconds, nil
}

func addFilterFlags(cmd *cobra.Command, f *ops.Filter) {
	cmd.Flags().SortFlags = false
	addFlag(cmd, &f.Cause, "cause", parseText, "only letters of this `cause`, as dlq list names it")
	addFlag(cmd, &f.Reason, "reason", parseText, "only letters with this `reason`, such as exhausted or permanent")
	addFlag(cmd, &f.Error, "error", parseText, "only letters whose error contains this `text`, in any case")
	addFlag(cmd, &f.OlderThan, "older-than", parseDuration, "only letters dead for longer than this `duration`, such as 7d")
	addFlag(cmd, &f.NewerThan, "newer-than", parseDuration, "only letters dead for less than this `duration`, such as 90m")
	cmd.Flags().Func("id", "only letters with this `ID` or ref; may be repeated", func(text string) error {
		id, err := parseText(text)
		f.IDs = append(f.IDs, id)
		return err
	})
}

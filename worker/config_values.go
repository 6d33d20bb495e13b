package worker

import (
	"errors"
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
	"time"
)

const day = 24 * time.Hour

var timeUnits = map[string]time.Duration{
	"ms": time.Millisecond, "millisecond": time.Millisecond, "milliseconds": time.Millisecond,
	"s": time.Second, "sec": time.Second, "secs": time.Second, "second": time.Second, "seconds": time.Second,
	"m": time.Minute, "min": time.Minute, "mins": time.Minute, "minute": time.Minute, "minutes": time.Minute,
	"h": time.Hour, "hr": time.Hour, "hrs": time.Hour, "hour": time.Hour, "hours": time.Hour,
	"d": day, "day": day, "days": day,
}

const decimalPattern = `(\d+(?:\.\d+)?|\.\d+)`

var (
	plainNumber  = regexp.MustCompile(`^` + decimalPattern + `$`)
	durationTerm = regexp.MustCompile(`^` + decimalPattern + `\s*([A-Za-z]+)\s*`)
	rateText     = regexp.MustCompile(`^` + decimalPattern + `\s*/\s*([A-Za-z]+)$`)

	// A zero in a Config means the default, which is not what a written 0 means.
	errNotPositive = errors.New("must be above 0; raise it, or remove it for the default")
)

// parseSetting sets the field that into points to. Its errors never quote text.
func parseSetting(into any, text string) (err error) {
	switch field := into.(type) {
	case *string:
		*field = text
	case *OrderScope:
		*field = OrderScope(text)
	case *bool:
		*field, err = parseSwitch(text)
	case *int:
		*field, err = parseCount(text)
	case *Concurrency:
		field.Max, err = parseCount(text)
	case *time.Duration:
		*field, err = parseDuration(text)
	case *Rate:
		*field, err = parseRate(text)
	default:
		err = fmt.Errorf("a %T cannot be read from text", into)
	}
	return err
}

func parseSwitch(text string) (bool, error) {
	switch strings.ToLower(text) {
	case "true", "yes", "on", "1":
		return true, nil
	case "false", "no", "off", "0":
		return false, nil
	}
	return false, errors.New("is neither true nor false; write one of them")
}

func parseCount(text string) (int, error) {
	// Past the range of an int, Atoi returns its end, which the limits refuse.
	n, err := strconv.Atoi(strings.ReplaceAll(text, "_", ""))
	switch {
	case errors.Is(err, strconv.ErrSyntax):
		return 0, errors.New("is not a whole number; write only digits, such as 16")
	case n <= 0:
		return 0, errNotPositive
	}
	return n, nil
}

// parseDuration reads a sum of terms, as time.ParseDuration does, but with days
// and spelled-out units.
func parseDuration(text string) (time.Duration, error) {
	if strings.HasPrefix(text, "-") || text == "0" {
		return 0, errNotPositive
	}
	if plainNumber.MatchString(text) {
		return 0, errors.New("has no unit; add ms, s, m, h or d, as in 30s")
	}
	var total float64
	for text != "" {
		term := durationTerm.FindStringSubmatch(text)
		if term == nil {
			return 0, errors.New("is not a duration; write it like 500ms, 30s, 1h30m or 7d")
		}
		amount, unit, err := parseQuantity(term[1], term[2])
		if err != nil {
			return 0, err
		}
		total += amount * float64(unit)
		text = text[len(term[0]):]
	}
	switch {
	case total < 1:
		return 0, errNotPositive
	case total >= math.MaxInt64:
		return math.MaxInt64, nil // The limits refuse it.
	}
	return time.Duration(math.Round(total)), nil
}

func parseRate(text string) (Rate, error) {
	parts := rateText.FindStringSubmatch(strings.ReplaceAll(text, "_", ""))
	if parts == nil {
		return 0, errors.New("is not a rate; write a number above 0 and a unit, like 200/s, 30/m or 100/h")
	}
	amount, unit, err := parseQuantity(parts[1], parts[2])
	if err != nil {
		return 0, err
	}
	rate := Rate(amount / unit.Seconds())
	if rate == 0 {
		return 0, errors.New("must be above 0; to stop intake, set paused: true")
	}
	return rate, nil
}

func parseQuantity(number, unitName string) (float64, time.Duration, error) {
	unit, known := timeUnits[strings.ToLower(unitName)]
	if !known {
		return 0, 0, errors.New("has an unknown unit; use ms, s, m, h or d")
	}
	if unitName == "M" {
		return 0, 0, errors.New("has the unit M, which could be minutes or months; use m for minutes, or d for days")
	}
	amount, err := strconv.ParseFloat(number, 64)
	if err != nil {
		return 0, 0, errors.New("is too large; lower it")
	}
	return amount, unit, nil
}

// formatSetting writes a number, duration or switch as the file would.
func formatSetting(value any) string {
	switch v := value.(type) {
	case Concurrency:
		if v.Min == v.Max {
			return strconv.Itoa(v.Max)
		}
		return fmt.Sprintf("{min: %d, max: %d}", v.Min, v.Max)
	case time.Duration:
		if v > day && v%day == 0 {
			return fmt.Sprintf("%dd", v/day)
		}
		return strings.NewReplacer("h0m0s", "h", "m0s", "m").Replace(v.String())
	case Rate:
		for _, unit := range []string{"s", "m", "h", "d"} {
			if n := float64(v) * timeUnits[unit].Seconds(); n >= 1 || unit == "d" {
				return fmt.Sprintf("%.10g/%s", n, unit)
			}
		}
	}
	return fmt.Sprint(value)
}

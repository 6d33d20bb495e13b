// Command bench runs Drover beside other Go consumers on the same work, and
// prints a Markdown table of medians. Runs are interleaved, each in a process
// of its own on a freshly filled queue. Run it with `make bench`.
package main

import (
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"regexp"
)

// trialVariable carries a Trial to the child process that runs it.
const trialVariable = "BENCH_TRIAL"

func main() {
	var (
		cases      = flag.String("cases", "^headline", "run the cases whose names match this pattern")
		contenders = flag.String("contenders", "", "run the contenders whose names match this pattern")
		rounds     = flag.Int("rounds", 3, "runs of each contender in each case")
		chart      = flag.String("chart", "", "write an SVG chart of the headline cases to this file")
		profile    = flag.String("profile", "", "write the last run's CPU profile to this file")
	)
	flag.Parse()

	var err error
	if trial := os.Getenv(trialVariable); trial != "" {
		err = serveTrial(trial)
	} else {
		err = compare(*cases, *contenders, *rounds, *chart, *profile)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func compare(casePattern, contenderPattern string, rounds int, chart, profile string) error {
	wantCase, err := regexp.Compile(casePattern)
	if err != nil {
		return err
	}
	wantContender, err := regexp.Compile(contenderPattern)
	if err != nil {
		return err
	}
	var servers servers
	defer servers.stop()

	var all []standings
	printHeader(os.Stdout)
	for _, c := range cases {
		if !wantCase.MatchString(c.Name) {
			continue
		}
		s := standings{Case: c, results: map[string][]Result{}}
		for range rounds {
			for _, contender := range c.Contenders {
				if !wantContender.MatchString(contender) {
					continue
				}
				result, err := servers.run(Trial{Case: c, Contender: contender, Profile: profile})
				if err != nil {
					return fmt.Errorf("%s, %s: %w", c.Name, contender, err)
				}
				s.results[contender] = append(s.results[contender], result)
			}
		}
		s.print(os.Stdout)
		all = append(all, s)
	}
	if chart == "" {
		return nil
	}
	return os.WriteFile(chart, drawChart(all), 0o644)
}

// spawn runs a trial in a child process, so that its CPU and memory are its own.
func spawn(t Trial) (result Result, err error) {
	self, err := os.Executable()
	if err != nil {
		return result, err
	}
	encoded, err := json.Marshal(t)
	if err != nil {
		return result, err
	}
	cmd := exec.Command(self)
	cmd.Env = append(os.Environ(), trialVariable+"="+string(encoded))
	cmd.Stderr = os.Stderr
	out, err := cmd.Output()
	if err != nil {
		return result, err
	}
	return result, json.Unmarshal(out, &result)
}

func serveTrial(encoded string) error {
	var t Trial
	if err := json.Unmarshal([]byte(encoded), &t); err != nil {
		return err
	}
	result, err := t.run()
	if err != nil {
		return err
	}
	return json.NewEncoder(os.Stdout).Encode(result)
}

// Command cmd runs the fault campaign or, with -soak, the soak. See `make chaos` and `make soak`.
package main

import (
	"flag"
	"fmt"
	"os"
	"regexp"
	"time"

	"github.com/drover/drover/internal/chaos"
)

func main() {
	chaos.BecomeWorker()
	campaign := chaos.Campaign{Only: new(regexp.Regexp)}
	flag.Uint64Var(&campaign.Seed, "seed", 1, "fixes the messages and the faults")
	flag.IntVar(&campaign.Messages, "messages", 1_000_000, "the least number of messages")
	flag.IntVar(&campaign.Faults, "faults", 500, "the least number of faults")
	flag.DurationVar(&campaign.Pace, "pace", 10*time.Second, "the mean time between one scenario's faults")
	flag.TextVar(campaign.Only, "only", regexp.MustCompile("."), "run the scenarios that match this `pattern`")
	flag.BoolVar(&campaign.Brief, "brief", false, "leave out the faults from which recovery is slow")
	soak := flag.Duration("soak", 0, "run a soak of this length in place of the campaign")
	flag.Parse()

	run := campaign.Run
	if *soak > 0 {
		run = chaos.Soak{Seed: campaign.Seed, Duration: *soak}.Run
	}
	dir, err := os.MkdirTemp("", "drover-chaos-")
	if err == nil {
		fmt.Printf("seed %d; journals and logs are in %s until the run passes\n\n", campaign.Seed, dir)
		err = run(dir, os.Stdout)
	}
	if err != nil {
		fmt.Fprintf(os.Stderr, "\nFAILED\n%v\n", err)
		os.Exit(1)
	}
	_ = os.RemoveAll(dir)
}

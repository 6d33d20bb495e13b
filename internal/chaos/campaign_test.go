package chaos

import (
	"regexp"
	"testing"
	"time"

	"github.com/drover/drover/internal/testserver"
)

func TestAShortCampaign(t *testing.T) {
	t.Parallel()
	campaign := Campaign{
		Seed: 1, Messages: 3000, Faults: 32, Pace: 2 * time.Second, Brief: true,
		Only: regexp.MustCompile("classic-redis|quorum-inbox-ordered|sqs-fifo-redis|bus-unguarded"),
	}
	testserver.Require(t, "the brokers", campaign.Run(t.ArtifactDir(), t.Output()))
}

package adaptive_test

import (
	"container/heap"
	"math"
	"math/rand/v2"
	"time"

	"github.com/drover/drover/internal/adaptive"
)

const tick = 100 * time.Millisecond

// simulation runs handlers against a downstream, in virtual time.
type simulation struct {
	limit  *adaptive.Limit
	random *rand.Rand

	capacity int           // calls served at once
	work     time.Duration // mean time to serve one
	sigma    float64       // of the logarithm of that time
	rejects  bool          // past capacity, refuse rather than queue
	demand   int           // most handlers that there are messages for

	now              time.Duration
	ends             calls
	queue            []time.Duration // when each waiting call began
	running, serving int
}

func simulate(seed uint64, work time.Duration) *simulation {
	return &simulation{
		limit: adaptive.New(4, 256), random: rand.New(rand.NewPCG(seed, uint64(work))),
		work: work, sigma: 0.25, demand: math.MaxInt,
	}
}

type call struct {
	began, end time.Duration
	refused    bool
}

type calls []call

func (c calls) Len() int           { return len(c) }
func (c calls) Less(i, j int) bool { return c[i].end < c[j].end }
func (c calls) Swap(i, j int)      { c[i], c[j] = c[j], c[i] }
func (c *calls) Push(x any)        { *c = append(*c, x.(call)) }
func (c *calls) Pop() any {
	last := (*c)[len(*c)-1]
	*c = (*c)[:len(*c)-1]
	return last
}

// outcome compares a stretch of time with the best that the downstream can do.
type outcome struct {
	throughput float64 // 1 is every unit of capacity always in use
	latency    float64 // 1 is unloaded
	refused    float64 // share of calls
}

func (s *simulation) run(d time.Duration) outcome {
	var succeeded, refused, latency float64
	for range d / tick {
		sample := s.tick()
		s.limit.Observe(sample)
		succeeded += float64(sample.Succeeded)
		refused += float64(sample.Overloaded)
		latency += float64(sample.Succeeded) * float64(sample.Latency)
	}
	return outcome{
		throughput: succeeded * float64(s.work) / float64(d) / float64(s.capacity),
		latency:    latency / succeeded / float64(s.work),
		refused:    refused / (succeeded + refused),
	}
}

func (s *simulation) tick() adaptive.Sample {
	sample, end := adaptive.Sample{Elapsed: tick}, s.now+tick
	for {
		s.fill()
		sample.Busiest = max(sample.Busiest, s.running)
		if len(s.ends) == 0 || s.ends[0].end > end {
			break
		}
		c := heap.Pop(&s.ends).(call)
		s.now = c.end
		s.running--
		if c.refused {
			sample.Overloaded++
			continue
		}
		s.serving--
		sample.Succeeded++
		sample.Latency += c.end - c.began
	}
	s.now = end
	sample.Latency /= time.Duration(max(1, sample.Succeeded))
	return sample
}

// fill starts every handler and every call that there is room for.
func (s *simulation) fill() {
	for ; s.running < min(s.limit.Value(), s.demand); s.running++ {
		s.queue = append(s.queue, s.now)
	}
	for ; len(s.queue) > 0; s.queue = s.queue[1:] {
		switch {
		case s.serving < s.capacity:
			s.serving++
			noise := math.Exp(s.sigma*s.random.NormFloat64() - s.sigma*s.sigma/2)
			heap.Push(&s.ends, call{began: s.queue[0], end: s.now + time.Duration(noise*float64(s.work))})
		case s.rejects:
			heap.Push(&s.ends, call{end: s.now + min(s.work/2, 10*time.Millisecond), refused: true})
		default:
			return
		}
	}
}

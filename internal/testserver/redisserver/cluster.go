package redisserver

import (
	"context"
	"errors"
	"fmt"
	"regexp"

	"github.com/redis/go-redis/v9"

	"github.com/drover/drover/internal/testserver"
)

const (
	slots   = 16384
	masters = 3
)

// Cluster is three masters with no replicas.
type Cluster struct {
	// Nodes are the masters.
	Nodes []*Server

	ids     []string
	clients []*redis.Client
	turn    int // counts calls of Reshard
}

// StartCluster runs a cluster and waits until every slot is served.
func StartCluster() (*Cluster, error) {
	c := &Cluster{}
	if err := c.form(); err != nil {
		c.Stop()
		return nil, err
	}
	return c, nil
}

func (c *Cluster) form() error {
	for i := range masters {
		bus := testserver.FreePort()
		node, err := Start(Options{Config: []string{"cluster-enabled yes", fmt.Sprint("cluster-port ", bus)}})
		if err != nil {
			return err
		}
		first, end := i*slots/masters, (i+1)*slots/masters
		id, err := node.Do("CLUSTER", "MYID").Text()
		err = errors.Join(err,
			node.Do("CLUSTER", "SET-CONFIG-EPOCH", i+1).Err(),
			node.Do("CLUSTER", "ADDSLOTSRANGE", first, end-1).Err())
		for _, other := range c.Nodes {
			err = errors.Join(err, other.Do("CLUSTER", "MEET", "127.0.0.1", node.port, bus).Err())
		}
		c.Nodes, c.ids = append(c.Nodes, node), append(c.ids, id)
		c.clients = append(c.clients, redis.NewClient(&redis.Options{Addr: node.Addr()}))
		if err != nil {
			return err
		}
	}
	for _, node := range c.Nodes {
		if err := node.await("cluster_state:ok", "CLUSTER", "INFO"); err != nil {
			return err
		}
	}
	return nil
}

// URL returns the URL by which redisstore finds the cluster.
func (c *Cluster) URL() string { return c.Nodes[0].URL() + "?cluster=true" }

// Reshard moves the slots of up to 100 random keys from one master to the next,
// one step at a time, so that clients meet both ASK and MOVED.
func (c *Cluster) Reshard() error {
	ctx := context.Background()
	// Masters that take slots at the same time can raise their epochs to the
	// same number, and then disagree on owners. So one takes, and all catch up.
	from, to := c.turn%masters, (c.turn+1)%masters
	c.turn++
	client := c.clients[from]
	for range 100 {
		key, err := client.RandomKey(ctx).Result()
		if errors.Is(err, redis.Nil) {
			break
		} else if err != nil {
			return err
		}
		slot, err := client.ClusterKeySlot(ctx, key).Result()
		if err == nil {
			err = c.move(ctx, int(slot), from)
		}
		if err != nil {
			return err
		}
	}
	info, err := c.clients[to].ClusterInfo(ctx).Result()
	for _, node := range c.Nodes {
		err = errors.Join(err, node.await(currentEpoch.FindString(info), "CLUSTER", "INFO"))
	}
	return err
}

var currentEpoch = regexp.MustCompile(`cluster_current_epoch:\d+\r`)

func (c *Cluster) move(ctx context.Context, slot, from int) error {
	to, third := (from+1)%masters, (from+2)%masters
	set := func(node int, state string, peer int) error {
		return c.clients[node].Do(ctx, "CLUSTER", "SETSLOT", slot, state, c.ids[peer]).Err()
	}
	if err := errors.Join(set(to, "IMPORTING", from), set(from, "MIGRATING", to)); err != nil {
		return err
	}
	for {
		keys, err := c.clients[from].ClusterGetKeysInSlot(ctx, slot, 100).Result()
		if err != nil {
			return err
		}
		if len(keys) == 0 {
			return errors.Join(set(to, "NODE", to), set(from, "NODE", to), set(third, "NODE", to))
		}
		migrate := []any{"MIGRATE", "127.0.0.1", c.Nodes[to].port, "", 0, 30000, "KEYS"}
		for _, key := range keys {
			migrate = append(migrate, key)
		}
		if err := c.clients[from].Do(ctx, migrate...).Err(); err != nil {
			return err
		}
	}
}

// Stop ends every node.
func (c *Cluster) Stop() {
	for i, node := range c.Nodes {
		_ = c.clients[i].Close()
		node.Stop()
	}
}

package rabbitserver

import (
	"fmt"
	"strings"
)

// Cluster is a group of nodes. Use Down, Kill and Up on each, and Stop on the whole.
type Cluster struct {
	Nodes []*Server
}

// StartCluster runs three nodes.
func StartCluster() (*Cluster, error) { return startNodes(3, nil) }

func startNodes(n int, config []string) (*Cluster, error) {
	h, err := newHost()
	if err != nil {
		return nil, err
	}
	c := &Cluster{}
	var peers []string
	for i := range n {
		// Each node is told only of those before it, so none waits for a later one.
		name := fmt.Sprintf("rabbit%d@localhost", i)
		peers = append(peers, fmt.Sprintf("cluster_formation.classic_config.nodes.%d = %s", i+1, name))
		lines := config
		if i > 0 {
			lines = append([]string{"cluster_formation.peer_discovery_backend = classic_config", strings.Join(peers, "\n")}, config...)
		}
		node, err := h.newNode(name, lines)
		c.Nodes = append(c.Nodes, node)
		if err == nil {
			err = node.Up()
		}
		if err != nil {
			c.Stop()
			return nil, err
		}
	}
	return c, nil
}

// URL returns a URL that lists every node.
func (c *Cluster) URL() string {
	var addrs []string
	for _, node := range c.Nodes {
		addrs = append(addrs, node.addr)
	}
	return c.Nodes[0].URLVia(addrs...)
}

// Leader returns the node that leads a quorum queue.
func (c *Cluster) Leader(queue string) (*Server, error) {
	var leader string
	var err error
	for _, asked := range c.Nodes {
		leader, err = asked.Eval(fmt.Sprintf(`
			{ok, Q} = rabbit_amqqueue:lookup(rabbit_misc:r(<<"/">>, queue, <<%q>>)),
			{Name, _} = amqqueue:get_pid(Q),
			{ok, _, {_, Leader}} = ra:members({Name, node()}),
			Leader`, queue))
		for _, node := range c.Nodes {
			if strings.Trim(leader, "'") == node.name {
				return node, nil
			}
		}
	}
	return nil, fmt.Errorf("no node knows the leader of %s: %w", queue, err)
}

// Stop ends every node and removes the data.
func (c *Cluster) Stop() {
	for _, node := range c.Nodes {
		node.Kill()
	}
	c.Nodes[0].Stop()
}

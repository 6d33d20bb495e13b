package redisserver

import (
	"errors"
	"fmt"
	"slices"
)

const masterName = "drover"

// Sentinel is a master and a replica, watched by one sentinel.
type Sentinel struct {
	master, replica, sentinel *Server
}

// StartSentinel runs the set and waits until it could fail over.
func StartSentinel() (_ *Sentinel, err error) {
	s := &Sentinel{}
	defer func() {
		if err != nil {
			s.Stop()
		}
	}()
	config := []string{"repl-diskless-sync-delay 0"}
	if s.master, err = Start(Options{Config: config}); err != nil {
		return nil, err
	}
	if s.replica, err = Start(Options{Config: append(config, fmt.Sprint("replicaof 127.0.0.1 ", s.master.port))}); err != nil {
		return nil, err
	}
	if err = s.AwaitReplica(); err != nil {
		return nil, err
	}
	s.sentinel, err = start(Options{Config: []string{
		fmt.Sprintf("sentinel monitor %s 127.0.0.1 %d 1", masterName, s.master.port),
		"sentinel down-after-milliseconds " + masterName + " 2000",
		"sentinel failover-timeout " + masterName + " 5000",
	}}, "--sentinel")
	if err != nil {
		return nil, err
	}
	return s, s.sentinel.await("slaves=1", "INFO", "sentinel")
}

// URL returns the URL by which redisstore follows the master.
func (s *Sentinel) URL() string { return s.sentinel.URL() + "?master_name=" + masterName }

// AwaitReplica waits until the replica has all that the master has now.
func (s *Sentinel) AwaitReplica() error {
	if err := s.replica.await("master_link_status:up", "INFO", "replication"); err != nil {
		return err
	}
	marker, err := s.master.Do("INCR", "redisserver:marker").Int()
	if err != nil {
		return err
	}
	return s.replica.await(fmt.Sprint(marker), "GET", "redisserver:marker")
}

// Failover kills the master, waits until the sentinel has promoted the
// replica, and brings the old master back as its replica. Writes that had not
// been replicated are lost.
func (s *Sentinel) Failover() error {
	if err := s.AwaitReplica(); err != nil {
		return err
	}
	s.master.Kill()
	s.master, s.replica = s.replica, s.master
	port := fmt.Sprint(s.master.port)
	err := s.sentinel.process.Await(func() error {
		addr, err := s.sentinel.Do("SENTINEL", "GET-MASTER-ADDR-BY-NAME", masterName).StringSlice()
		if err == nil && !slices.Contains(addr, port) {
			return errors.New("the replica was not promoted")
		}
		return err
	})
	if err != nil {
		return err
	}
	s.replica.args = []string{"--replicaof", "127.0.0.1", port}
	return s.replica.Restart()
}

// Stop ends all three servers.
func (s *Sentinel) Stop() {
	for _, server := range []*Server{s.sentinel, s.replica, s.master} {
		if server != nil {
			server.Stop()
		}
	}
}

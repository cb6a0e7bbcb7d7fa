package local

import (
	"context"
	"fmt"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"

	"github.com/redis/rueidis"
)

// MasterSet is the name by which the sentinels know their master.
const MasterSet = "wiltkey"

// RedisOptions changes a Redis service. The zero value gives AOF and noeviction, open to all.
type RedisOptions struct {
	Password string
	TLS      bool
	// Config holds further lines of redis.conf, which override the defaults.
	Config []string
}

// Redis starts a single Redis.
func Redis(o RedisOptions) (*Service, error) {
	return create(func(s *Service) error {
		if err := s.prepareRedis(o); err != nil {
			return err
		}
		if err := s.startRedis(dataConfig(o)); err != nil {
			return err
		}
		s.publishRedis([]*Service{s}, url.Values{})
		return nil
	})
}

// RedisCluster starts a Redis Cluster of three masters.
func RedisCluster(o RedisOptions) (*Service, error) {
	const masters, slots = 3, 16384
	return create(func(s *Service) error {
		if err := s.prepareRedis(o); err != nil {
			return err
		}
		for i := range masters {
			bus, err := freePort()
			if err != nil {
				return err
			}
			node, err := s.addRedis(dataConfig(o, "cluster-enabled yes", "cluster-port "+bus))
			if err != nil {
				return err
			}
			steps := [][]string{
				{"CLUSTER", "SET-CONFIG-EPOCH", strconv.Itoa(i + 1)},
				{"CLUSTER", "ADDSLOTSRANGE", strconv.Itoa(i * slots / masters), strconv.Itoa((i+1)*slots/masters - 1)},
			}
			for _, step := range steps {
				if _, err := node.Do(step...); err != nil {
					return err
				}
			}
			for _, earlier := range s.Nodes[:i] {
				if _, err := earlier.Do("CLUSTER", "MEET", host, node.port(), bus); err != nil {
					return err
				}
			}
		}
		s.publishRedis(s.Nodes, url.Values{})
		for _, node := range s.Nodes {
			if err := node.await(node.says("cluster_state:ok", "CLUSTER", "INFO")); err != nil {
				return err
			}
		}
		return nil
	})
}

// RedisSentinel starts a master, its replica and a sentinel, which are Nodes in that order. The
// sentinel replaces a master that has been silent for a second.
func RedisSentinel(o RedisOptions) (*Service, error) {
	return create(func(s *Service) error {
		if err := s.prepareRedis(o); err != nil {
			return err
		}
		master, err := s.addRedis(dataConfig(o, "repl-diskless-sync-delay 0"))
		if err != nil {
			return err
		}
		replica, err := s.addRedis(dataConfig(o, "replicaof "+host+" "+master.port()))
		if err != nil {
			return err
		}
		if err := replica.await(replica.says("master_link_status:up", "INFO", "replication")); err != nil {
			return err
		}
		config := []string{
			fmt.Sprintf("sentinel monitor %s %s %s 1", MasterSet, host, master.port()),
			"sentinel down-after-milliseconds " + MasterSet + " 1000",
			"sentinel failover-timeout " + MasterSet + " 3000",
		}
		if o.Password != "" {
			config = append(config, fmt.Sprintf("sentinel auth-pass %s %q", MasterSet, o.Password))
		}
		sentinel, err := s.addRedis(config, "--sentinel")
		if err != nil {
			return err
		}
		s.publishRedis([]*Service{sentinel}, url.Values{"master_set": {MasterSet}})
		return sentinel.await(sentinel.says("slaves=1", "INFO", "sentinel"))
	})
}

// Do runs a command on one Redis server, and returns its reply as text.
func (s *Service) Do(command ...string) (string, error) {
	trust, err := s.TLSConfig()
	if err != nil {
		return "", err
	}
	client, err := rueidis.NewClient(rueidis.ClientOption{
		InitAddress: []string{s.Addr}, Password: s.password, TLSConfig: trust,
		ForceSingleClient: true, DisableCache: true, DisableRetry: true, PipelineMultiplex: -1,
	})
	if client != nil {
		defer client.Close()
	}
	if err != nil {
		return "", err
	}
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	reply, err := client.Do(ctx, client.B().Arbitrary(command...).Build()).ToAny()
	return fmt.Sprint(reply), err
}

func dataConfig(o RedisOptions, more ...string) []string {
	// With everysec, even a killed process loses writes that it has confirmed.
	config := []string{"appendonly yes", "appendfsync always", `save ""`, "maxmemory-policy noeviction"}
	if o.Password != "" {
		config = append(config, fmt.Sprintf("masterauth %q", o.Password))
	}
	return append(append(config, more...), o.Config...)
}

func (s *Service) prepareRedis(o RedisOptions) error {
	s.password = o.Password
	if !o.TLS {
		return nil
	}
	s.CertFile = filepath.Join(s.dir, "cert.pem")
	return writeCertificate(s.CertFile)
}

func (s *Service) addRedis(config []string, flags ...string) (*Service, error) {
	node, err := create(func(node *Service) error {
		node.password, node.CertFile = s.password, s.CertFile
		return node.startRedis(config, flags...)
	})
	if err == nil {
		s.Nodes = append(s.Nodes, node)
	}
	return node, err
}

func (s *Service) startRedis(config []string, flags ...string) error {
	server, err := find("redis-server")
	if err != nil {
		return err
	}
	port, err := s.takePort()
	if err != nil {
		return err
	}
	lines := []string{"bind " + host, "port " + port}
	if s.CertFile != "" {
		file := strconv.Quote(s.CertFile)
		lines = append(lines, "port 0", "tls-port "+port, "tls-cert-file "+file, "tls-key-file "+file,
			"tls-ca-cert-file "+file, "tls-auth-clients no", "tls-cluster yes", "tls-replication yes")
	}
	if s.password != "" {
		lines = append(lines, "requirepass "+strconv.Quote(s.password))
	}
	path := filepath.Join(s.dir, "redis.conf")
	if err := os.WriteFile(path, []byte(strings.Join(append(lines, config...), "\n")+"\n"), 0o600); err != nil {
		return err
	}
	s.program = program{
		argv: append([]string{server, path}, flags...),
		stop: syscall.SIGTERM, orphaned: syscall.SIGKILL,
		ready: s.says("PONG", "PING"),
	}
	return s.Start()
}

// publishRedis sets the address and the settings by which clients reach the given servers.
func (s *Service) publishRedis(entrances []*Service, query url.Values) {
	s.Addr = entrances[0].Addr
	for _, server := range entrances[1:] {
		s.Addr += "," + server.Addr
		query.Add("addr", server.Addr)
	}
	address := url.URL{Scheme: "redis", Host: entrances[0].Addr, RawQuery: query.Encode()}
	if s.password != "" {
		address.User = url.UserPassword("", s.password)
	}
	if s.CertFile != "" {
		address.Scheme = "rediss"
		s.env = append(s.env, "SSL_CERT_FILE="+s.CertFile)
	}
	s.URL = address.String()
	s.env = append(s.env, "REDIS_ADDR="+s.URL)
}

func (s *Service) port() string {
	_, port, _ := net.SplitHostPort(s.Addr)
	return port
}

// says returns a check that the reply to a command contains want.
func (s *Service) says(want string, command ...string) func() error {
	return func() error {
		reply, err := s.Do(command...)
		if err == nil && !strings.Contains(reply, want) {
			return fmt.Errorf("no %q in %q", want, reply)
		}
		return err
	}
}

package relay

import (
	"strings"

	"wiltkey-relay/internal/admin"
	"wiltkey-relay/store"
)

// health makes the checks behind /readyz, without blocking.
func (r *Relay) health() admin.Health {
	s, database, used := r.state, "SQLite", r.state.DB.Used()
	if r.Config.PostgresURL != "" {
		database = "Postgres"
	}
	checks := []admin.Check{{Name: strings.ToLower(database), OK: s.DB.Healthy(), Vital: true, Fault: database + " is down: nobody can log in"}}
	if s.Redis != nil {
		used += s.Tiers.Stats().InRedis.Bytes
		checks = append(checks, admin.Check{Name: "redis", OK: s.Redis.Healthy(), Fault: "Redis is down: its mail waits, and new mail goes to SQL"})
	}
	if s.Bucket != nil {
		checks = append(checks, admin.Check{Name: "s3", OK: s.Bucket.Healthy(), Fault: "S3 is down: files cannot be sent or fetched"})
	}
	if node := r.cluster.node; node != nil {
		checks = append(checks, admin.Check{Name: "cluster", OK: node.Stats().Joined, Fault: "this node does not hear the others: mail between nodes goes through the store"})
	} else if r.bridge != nil { // In a cluster, the link may be another node's.
		links := r.bridge.Stats()
		checks = append(checks, admin.Check{Name: "bridge", OK: links.Linked >= links.Peers, Fault: "a bridge is down: mail for that relay waits here"})
	}
	return admin.Health{Stopping: r.ctx.Err() != nil, Checks: append(checks,
		admin.Check{Name: "storage", OK: !store.NearlyFull(used, s.MaxStorage()), Fault: "storage is at least 80% full: files and heavy senders are refused"},
		admin.Check{Name: "writes", OK: r.router.Stats().Stranded == 0, Fault: "the store fails to take accepted mail, which waits in memory"},
		admin.Check{Name: "sockets", OK: r.server.Stats().Sockets < int64(r.maxSockets()), Fault: "all sockets are taken: newcomers get 503"},
	)}
}

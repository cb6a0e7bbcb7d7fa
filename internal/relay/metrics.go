package relay

import (
	"context"
	"sync"
	"time"

	"wiltkey-relay/internal/admin"
	"wiltkey-relay/internal/gate"
	"wiltkey-relay/internal/router"
	"wiltkey-relay/internal/state"
	"wiltkey-relay/store/sqldb"
)

// collect reads the counts that the parts keep anyway, so metrics cost a message nothing.
func (r *Relay) collect(ctx context.Context, m *admin.Metrics) {
	m.Gauge("wiltkey_build_info", "The relay's version.").With("version", r.Version, 1)
	routed := r.router.Stats()
	r.collectSockets(m, &routed)
	r.collectLogins(m)
	collectMessages(m, &routed)
	r.collectStores(ctx, m, &routed)
	r.collectFiles(m)
	r.collectPush(m)
	r.collectCluster(m)
	r.collectBridge(m)
}

func (r *Relay) collectSockets(m *admin.Metrics, routed *router.Stats) {
	sockets, rest := r.server.Stats(), r.sidecar.Stats()
	m.Gauge("wiltkey_users", "Users with a socket on this node.").Int(routed.Users)
	m.Gauge("wiltkey_sockets", "Open sockets, logged in or not.").Int(sockets.Sockets)
	m.Gauge("wiltkey_sockets_limit", "Sockets from which newcomers get 503.").Int(int64(r.maxSockets()))
	m.Gauge("wiltkey_buffer_bytes", "Memory in unconfirmed mail, partial messages and unsent output.").Int(r.budget.Used())
	m.Gauge("wiltkey_buffer_limit_bytes", "Buffer memory from which mail goes to the store.").Int(r.Limits.Budget())
	m.Gauge("wiltkey_rest_connections", "Open REST connections.").Int(int64(rest.Connections))
	m.Counter("wiltkey_rest_requests_total", "REST answers: served is below 400, and failed is from 500.").By("result", map[string]int64{
		"served": int64(rest.Served), "failed": int64(rest.Failed), "refused": int64(rest.Refused),
	})
	m.Counter("wiltkey_rest_limited_total", "REST refusals for an address's rate or ban.").
		With("reason", "rate", int64(rest.Limited)).With("reason", "ban", int64(rest.Banned))
	m.Counter("wiltkey_turned_away_total", "Connections for which there was no room.").
		With("entrance", "socket", sockets.TurnedAway).With("entrance", "rest", int64(rest.TurnedAway))
	m.Counter("wiltkey_panics_total", "Faults in the relay that ended one connection.").Int(sockets.Panics + int64(rest.Panics))
}

func (r *Relay) collectLogins(m *admin.Metrics) {
	hub := r.hub.Stats()
	m.Counter("wiltkey_logins_total", "Logins that passed.").Int(hub.Logins["admitted"])
	refused := map[string]int64{}
	// A series that appeared with its first event would hide that event from rate().
	for reason := gate.OutOfTurn; reason < gate.ReasonCount; reason++ {
		refused[reason.String()] = hub.Logins[reason.String()]
	}
	m.Counter("wiltkey_login_refusals_total", "Logins that failed.").By("reason", refused)
	m.Gauge("wiltkey_logins_waiting", "Logins that wait for a worker.").Int(int64(hub.QueuedLogins))
	m.Counter("wiltkey_sockets_closed_total", "Sockets that the relay ended.").By("reason", hub.Ended)
}

func collectMessages(m *admin.Metrics, routed *router.Stats) {
	m.Counter("wiltkey_messages_total", "Messages written to a socket at once (live), put in the store (stored), and written from there (queued).").
		With("path", "live", routed.Live).With("path", "stored", routed.Stored).With("path", "queued", routed.Queued)
	m.Counter("wiltkey_typing_total", "Typing statuses passed on.").Int(routed.Typing)
	m.Counter("wiltkey_message_refusals_total", "Messages that were refused.").By("reason", routed.Refused)
	bounds := make([]float64, router.LatencyBuckets-1)
	for i := range bounds {
		bounds[i] = (router.FirstLatencyBound << i).Seconds()
	}
	m.Histogram("wiltkey_delivery_seconds", "The time that a live message spends in the relay.", bounds, routed.Latency[:], routed.LatencyTotal.Seconds())
}

func (r *Relay) collectStores(ctx context.Context, m *admin.Metrics, routed *router.Stats) {
	s := r.state
	queued, used := map[string]int64{"memory": routed.Stranded}, map[string]int64{"sql": s.DB.Used()}
	failures := map[string]int64{"sql": s.DB.Failures()}
	if letters, known := r.letters.read(ctx, s.DB); known {
		queued["sql"] = letters
	}
	if s.Tiers != nil {
		tiers := s.Tiers.Stats()
		queued["redis"], used["redis"], failures["redis"] = tiers.InRedis.Messages, tiers.InRedis.Bytes, s.Redis.Failures()
		m.Gauge("wiltkey_redis_in_use", "Whether new mail goes to Redis, and not to SQL.").Bool(tiers.UsingRedis)
		m.Gauge("wiltkey_memory_pressure_ratio", "The share of memory in use, here or in Redis, whichever is more.").Float(tiers.MemoryUsed)
	}
	m.Gauge("wiltkey_queued_messages", "Waiting messages and files. SQL and Redis count all nodes' mail; memory is what the store has failed to take.").By("tier", queued)
	m.Gauge("wiltkey_storage_used_bytes", "Mail, files and stories of all nodes. Files count under SQL.").By("tier", used)
	if limit := s.MaxStorage(); limit != state.Unlimited {
		m.Gauge("wiltkey_storage_limit_bytes", "WK_MAX_STORAGE, or what the disk allows.").Int(limit)
	}
	m.Counter("wiltkey_store_errors_total", "Calls that a store failed.").By("store", failures)
	m.Counter("wiltkey_commits_total", "Batches of mail given to the store.").Int(routed.Commits)
	m.Counter("wiltkey_mail_errors_total", "Reads and writes of mail that failed.").Int(routed.StoreErrors)
}

func (r *Relay) collectFiles(m *admin.Metrics) {
	files := r.files.Stats()
	m.Gauge("wiltkey_file_transfers", "Files on their way.").With("direction", "up", int64(files.Uploads)).With("direction", "down", int64(files.Downloads))
	m.Gauge("wiltkey_spool_bytes", "Uploads on disk that are not yet stored.").Int(files.SpoolBytes)
	m.Counter("wiltkey_files_total", "Files, by what became of them. A stray is one that the database did not know.").By("event", map[string]int64{
		"stored": int64(files.Stored), "refused": int64(files.Refused), "deleted": int64(files.Deleted), "stray": int64(files.Strays),
	})
	m.Counter("wiltkey_file_bytes_total", "The size of all files stored.").Int(int64(files.StoredBytes))
}

func (r *Relay) collectPush(m *admin.Metrics) {
	if r.play.pusher == nil {
		return
	}
	push := r.play.pusher.Stats()
	m.Gauge("wiltkey_pushes_waiting", "Wake-ups in the queue.").Int(int64(push.Queued))
	m.Counter("wiltkey_pushes_total", "Wake-ups. Unregistered ones had a dead token, and dropped ones met a full queue.").By("result", map[string]int64{
		"sent": int64(push.Sent), "failed": int64(push.Failed), "unregistered": int64(push.Unregistered), "dropped": int64(push.Dropped),
	})
}

func (r *Relay) collectCluster(m *admin.Metrics) {
	if r.cluster.node == nil {
		return
	}
	node := r.cluster.node.Stats()
	m.Gauge("wiltkey_cluster_peers", "Other nodes, by whether mail reaches them directly.").
		With("state", "linked", int64(node.Linked)).With("state", "unlinked", int64(node.Peers-node.Linked))
	m.Counter("wiltkey_cluster_messages_total", "Messages passed between nodes.").With("direction", "out", node.Forwarded).With("direction", "in", node.Accepted)
	m.Gauge("wiltkey_cluster_outstanding", "Forwarded messages that other nodes are not done with.").Int(int64(node.Outstanding))
	m.Counter("wiltkey_cluster_breaks_total", "Links to other nodes that broke.").Int(node.Breaks)
}

func (r *Relay) collectBridge(m *admin.Metrics) {
	if r.bridge == nil {
		return
	}
	bridge := r.bridge.Stats()
	m.Gauge("wiltkey_bridge_links", "Listed relays, by whether this node has a link to them.").
		With("state", "up", int64(bridge.Linked)).With("state", "down", int64(bridge.Peers-bridge.Linked))
	m.Counter("wiltkey_bridge_messages_total", "Messages that crossed a bridge.").With("direction", "out", int64(bridge.Out)).With("direction", "in", int64(bridge.In))
	m.Counter("wiltkey_bridge_files_total", "Files that crossed a bridge.").With("direction", "out", int64(bridge.FilesOut)).With("direction", "in", int64(bridge.FilesIn))
	m.Counter("wiltkey_bridge_refusals_total", "Messages deferred or refused for good, and callers turned away.").By("reason", map[string]int64{
		"deferred": int64(bridge.Deferred), "refused": int64(bridge.Refused), "turned_away": int64(bridge.TurnedAway),
	})
}

// letterCount keeps the one reading that takes a query, and takes it so seldom that scrapes use at
// most a hundredth of a database connection. It is safe for concurrent use.
type letterCount struct {
	mu      sync.Mutex
	letters int64
	known   bool
	staleAt time.Time
}

func (c *letterCount) read(ctx context.Context, db *sqldb.DB) (letters int64, known bool) {
	const timeout, rest = 2 * time.Second, 100
	c.mu.Lock()
	defer c.mu.Unlock()
	if start := time.Now(); start.After(c.staleAt) && db.Healthy() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), timeout)
		defer cancel()
		letters, err := db.CountLetters(ctx)
		c.letters, c.known, c.staleAt = letters, err == nil, start.Add(min(rest*time.Since(start), time.Minute))
	}
	return c.letters, c.known && db.Healthy()
}

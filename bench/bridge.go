//go:build linux

package main

import (
	"crypto/ed25519"
	"fmt"
)

// bridged is traffic in which every message crosses the link.
var bridged = traffic{sockets: 250, perSocket: 80, perWrite: 1}

// bridge has both relays share the server's cores, and counts the CPU of both.
var bridge = workload{
	name: "bridge", headline: cpuPerMessage, peers: []string{relayPeer},
	shape: func(o *options) string { return bridged.shape(o) + ", all between two relays over one link" },
	start: startBridged,
	run:   bridged.across,
}

func startBridged(t *trial) error {
	nearKey, nearSecret, _ := ed25519.GenerateKey(nil) // crypto/rand never fails
	farKey, farSecret, _ := ed25519.GenerateKey(nil)
	const own, peers = "RELAY_ATTESTATION_KEY=%x", "WK_BRIDGE_PEERS=%x"
	if err := t.launchRelay("far", fmt.Sprintf(own, farSecret), fmt.Sprintf(peers, nearKey)); err != nil {
		return err
	}
	t.far = t.endpoint
	return t.launchRelay("near", fmt.Sprintf(own, nearSecret), fmt.Sprintf(peers+"@ws://%s", farKey, t.far.Host))
}

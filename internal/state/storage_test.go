package state

import (
	"log/slog"
	"testing"

	"github.com/jonboulle/clockwork"

	"wiltkey-relay/internal/config"
)

type fixedDisk int64

func (d fixedDisk) Spare() int64 { return int64(d) }

func TestDefaultStorageKeepsBothDisksFromFilling(t *testing.T) {
	for _, c := range []struct {
		data, bodies fixedDisk
		want         int64
	}{{10, 1000, 1000}, {-1, 1000, 0}, {1000, -1, 0}} {
		settings := config.Config{DataDir: t.TempDir(), LocalStorageDir: t.TempDir()}
		s, err := Open(t.Context(), Options{Config: settings, Clock: clockwork.NewFakeClock(), Log: slog.New(slog.DiscardHandler)})
		if err != nil {
			t.Fatal(err)
		}
		s.dataDisk, s.bodyDisk = c.data, c.bodies
		if got := s.MaxStorage(); got != c.want {
			t.Errorf("%+v: got %d", c, got)
		}
		if err := s.Close(); err != nil {
			t.Fatal(err)
		}
	}
}

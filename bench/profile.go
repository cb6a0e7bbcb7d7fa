//go:build linux

package main

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
)

// profile has the relay profile the measured time, if -profiles asks for that. wait saves the result.
func (t *trial) profile() (wait func()) {
	if t.profiles == "" || !t.admin.IsValid() {
		return func() {}
	}
	done := make(chan error, 1)
	go func() {
		done <- download(fmt.Sprintf("http://%s/debug/pprof/profile?seconds=%d", t.admin, max(int(t.seconds), 1)),
			filepath.Join(t.profiles, t.workload.name+".prof"))
	}()
	return func() { t.engine.Fail(<-done) }
}

func download(url, path string) error {
	response, err := http.Get(url)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err != nil {
		return err
	}
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("%s: %s", url, response.Status)
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	return os.WriteFile(path, body, 0o644)
}

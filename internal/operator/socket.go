package operator

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"sync"
)

// The socket speaks HTTP. A Request travels as JSON in a header, beside a body for Run's input.
// Output comes as it is made, so a trailer tells how the command ended: a JSON string that is empty
// for success.
const (
	socketFile     = "control.sock"
	requestHeader  = "Request"
	failureTrailer = "Failure"
)

// maxSocketPath is what fits a socket address on macOS. Linux takes four bytes more.
const maxSocketPath = 103

// withSocketPath calls use with a name for the socket that is short enough.
func withSocketPath(dataDir string, use func(path string) error) error {
	dataDir, err := filepath.Abs(dataDir)
	if err != nil {
		return err
	}
	if path := filepath.Join(dataDir, socketFile); len(path) <= maxSocketPath {
		return use(path)
	}
	short, err := os.MkdirTemp("/tmp", "wiltkey") // TMPDIR may be long as well
	if err != nil {
		return err
	}
	defer os.RemoveAll(short)
	link := filepath.Join(short, "data")
	if err := os.Symlink(dataDir, link); err != nil {
		return err
	}
	return use(filepath.Join(link, socketFile))
}

// Listen takes commands until stop is called, which cancels those under way and waits for them.
// The caller holds the data folder's lock, so a socket that is there is a dead relay's.
func (o *Operator) Listen() (stop func() error, err error) {
	path := filepath.Join(o.DataDir, socketFile)
	if err := errors.Join(os.RemoveAll(path), os.RemoveAll(filepath.Join(o.DataDir, scratchFolder))); err != nil {
		return nil, err
	}
	var listener *net.UnixListener
	if err := withSocketPath(o.DataDir, func(path string) (err error) {
		listener, err = net.ListenUnix("unix", &net.UnixAddr{Name: path})
		return err
	}); err != nil {
		return nil, err
	}
	listener.SetUnlinkOnClose(false)
	if err := os.Chmod(path, 0o600); err != nil {
		return nil, errors.Join(err, listener.Close())
	}

	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	server := &http.Server{
		Handler:     http.HandlerFunc(o.serve),
		BaseContext: func(net.Listener) context.Context { return ctx },
		ConnState: func(_ net.Conn, state http.ConnState) {
			switch state {
			case http.StateNew:
				running.Add(1)
			case http.StateClosed:
				running.Done()
			}
		},
	}
	running.Go(func() { _ = server.Serve(listener) })
	return func() error {
		cancel()
		err := server.Close()
		running.Wait()
		_ = os.Remove(path) // one that stays is only stale
		return err
	}, nil
}

func (o *Operator) serve(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Trailer", failureTrailer)
	var request Request
	err := json.Unmarshal([]byte(r.Header.Get(requestHeader)), &request)
	if err == nil {
		err = o.Run(r.Context(), request, r.Body, w)
	}
	_, _ = io.Copy(io.Discard, r.Body) // or the caller, still writing, would miss the answer
	var failure string
	if err != nil {
		failure = err.Error()
	}
	text, _ := json.Marshal(failure)
	w.Header().Set(failureTrailer, string(text))
}

func dial(dataDir string) (conn net.Conn, err error) {
	err = withSocketPath(dataDir, func(path string) (err error) {
		conn, err = net.Dial("unix", path)
		return err
	})
	return conn, err
}

var errCutOff = errors.New("the relay stopped before the command had finished, so run it again")

// ask has the relay behind conn run a request.
func ask(ctx context.Context, conn net.Conn, r Request, in io.Reader, out io.Writer) error {
	defer conn.Close()
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, "http://relay/", in)
	if err != nil {
		return err
	}
	text, _ := json.Marshal(r)
	request.Header.Set(requestHeader, string(text))
	transport := http.Transport{
		DisableKeepAlives: true,
		DialContext:       func(context.Context, string, string) (net.Conn, error) { return conn, nil },
	}
	response, err := transport.RoundTrip(request)
	if err != nil {
		return cmp.Or(ctx.Err(), errCutOff)
	}
	defer response.Body.Close()
	if _, err := io.Copy(out, response.Body); err != nil && !errors.Is(err, io.ErrUnexpectedEOF) {
		return err
	}
	var failure string
	if json.Unmarshal([]byte(response.Trailer.Get(failureTrailer)), &failure) != nil {
		return errCutOff
	}
	if failure != "" {
		return errors.New(failure)
	}
	return nil
}

package frameworks

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/tus/tusd/v2/pkg/filestore"
	tusd "github.com/tus/tusd/v2/pkg/handler"
	"golang.org/x/exp/slog"

	"github.com/locker/locker"
	"github.com/locker/locker/backend/memory"
)

const (
	firstPart  = "what arrives before the connection stalls, "
	secondPart = "and what is sent after it"
	chunkType  = "application/offset+octet-stream"
)

// uploadNode starts a server that keeps uploads in dir.
func (c cluster) uploadNode(dir string) *httptest.Server {
	composer := tusd.NewStoreComposer()
	filestore.New(dir).UseIn(composer)
	composer.UseLocker(uploadLocker{c.client()})
	handler, err := tusd.NewHandler(tusd.Config{
		BasePath:           "/",
		StoreComposer:      composer,
		AcquireLockTimeout: patience,
		NetworkTimeout:     time.Hour, // so that only the lock can end a stalled request
		Logger:             slog.New(slog.NewTextHandler(io.Discard, nil)),
	})
	require.NoError(c, err)
	node := httptest.NewServer(http.StripPrefix("/", handler))
	c.Cleanup(node.Close)
	return node
}

// send makes a request of the tus protocol. The headers are pairs of a name and a value.
func (c cluster) send(node *httptest.Server, method, id, body string, headers ...string) (status int, reply http.Header) {
	c.Helper()
	req, err := http.NewRequestWithContext(c.Context(), method, node.URL+"/"+id, strings.NewReader(body))
	require.NoError(c, err)
	req.Header.Set("Tus-Resumable", "1.0.0")
	for i := 0; i < len(headers); i += 2 {
		req.Header.Set(headers[i], headers[i+1])
	}
	res, err := node.Client().Do(req)
	require.NoError(c, err)
	require.NoError(c, res.Body.Close())
	return res.StatusCode, res.Header
}

func (c cluster) createUpload(node *httptest.Server) (id string) {
	status, reply := c.send(node, http.MethodPost, "", "", "Upload-Length", strconv.Itoa(len(firstPart+secondPart)))
	require.Equal(c, http.StatusCreated, status)
	return path.Base(reply.Get("Location"))
}

// stall sends a PATCH that goes silent after the first part, and returns once that
// part is stored. The channel gets the server's response.
func (c cluster) stall(node *httptest.Server, dir, id string) <-chan string {
	conn, err := net.Dial("tcp", node.Listener.Addr().String())
	require.NoError(c, err)
	c.Cleanup(func() { _ = conn.Close() })
	_, err = fmt.Fprintf(conn, "PATCH /%s HTTP/1.1\r\nHost: node\r\nConnection: close\r\nTus-Resumable: 1.0.0\r\n"+
		"Upload-Offset: 0\r\nContent-Type: %s\r\nContent-Length: %d\r\n\r\n%s", id, chunkType, len(firstPart+secondPart), firstPart)
	require.NoError(c, err)
	require.Eventually(c, func() bool {
		stored, _ := os.ReadFile(filepath.Join(dir, id))
		return string(stored) == firstPart
	}, patience, 5*time.Millisecond)

	response := make(chan string, 1)
	go func() {
		text, _ := io.ReadAll(conn)
		response <- string(text)
	}()
	return response
}

// resume finishes a stalled upload as a tus client does, and checks the file.
func (c cluster) resume(node *httptest.Server, dir, id string) {
	status, reply := c.send(node, http.MethodHead, id, "")
	require.Equal(c, http.StatusOK, status)
	offset := reply.Get("Upload-Offset")
	require.Equal(c, strconv.Itoa(len(firstPart)), offset)
	status, _ = c.send(node, http.MethodPatch, id, secondPart, "Upload-Offset", offset, "Content-Type", chunkType)
	require.Equal(c, http.StatusNoContent, status)
	stored, err := os.ReadFile(filepath.Join(dir, id))
	require.NoError(c, err)
	assert.Equal(c, firstPart+secondPart, string(stored))
}

func TestTusdResumesAStalledUpload(t *testing.T) {
	onEachStore(t, func(c cluster) {
		dir := c.TempDir()
		first, second := c.uploadNode(dir), c.uploadNode(dir)
		for _, next := range []*httptest.Server{second, first} {
			id := c.createUpload(first)
			stalled := c.stall(first, dir, id)
			c.resume(next, dir, id)
			assert.Contains(c, receive(c, stalled), tusd.ErrUploadInterrupted.ErrorCode)
		}
	})
}

func TestTusdStopsWhenItsLockIsLost(t *testing.T) {
	onEachStore(t, func(c cluster) {
		dir := c.TempDir()
		node := c.uploadNode(dir)
		id := c.createUpload(node)
		stalled := c.stall(node, dir, id)
		require.NoError(c, c.client().Break(c.Context(), "lock:upload:"+id))
		assert.Contains(c, receive(c, stalled), tusd.ErrUploadInterrupted.ErrorCode)
		c.resume(c.uploadNode(dir), dir, id)
	})
}

func TestTusdGlueTimesOutAndStopsNoFinishedRequest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		locks := locker.New(memory.New())
		defer locks.Close()
		lock := func(stop func()) (tusd.Lock, error) {
			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			defer cancel()
			upload, err := uploadLocker{locks}.NewLock("id")
			require.NoError(t, err)
			return upload, upload.Lock(ctx, stop)
		}
		unexpected := func() { t.Error("a request was stopped for no reason") }

		finished, err := lock(unexpected)
		require.NoError(t, err)
		require.NoError(t, finished.Unlock())

		stubborn, err := lock(func() {})
		require.NoError(t, err)
		_, err = lock(unexpected)
		require.ErrorIs(t, err, tusd.ErrLockTimeout)
		require.NoError(t, stubborn.Unlock())
	})
}

// Package conformance checks the simulated GitHub from outside, with GitHub's own client.
package conformance

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"
)

// testbed is a running `testbed up --no-cluster`.
type testbed struct {
	binary string
	dir    string
	env    map[string]string
}

func check(t *testing.T, doing string, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%s: %v", doing, err)
	}
}

func startTestbed(t *testing.T, flags ...string) *testbed {
	t.Helper()
	bed := &testbed{binary: os.Getenv("TESTBED_BIN"), dir: t.TempDir(), env: map[string]string{}}
	if bed.binary == "" {
		t.Fatal("TESTBED_BIN is not set; set it to the absolute path of the testbed binary, or run `make test`")
	}
	up := exec.Command(bed.binary, append([]string{"up", bed.dir, "--no-cluster", "--app"}, flags...)...)
	up.Stderr = t.Output()
	check(t, "starting the test bed", up.Start())
	t.Cleanup(func() {
		check(t, "stopping the test bed", up.Process.Signal(syscall.SIGTERM))
		check(t, "the test bed's exit", up.Wait())
	})
	for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline); time.Sleep(20 * time.Millisecond) {
		if text, err := os.ReadFile(filepath.Join(bed.dir, "env")); err == nil {
			for _, line := range strings.Split(string(text), "\n") {
				key, value, _ := strings.Cut(line, "=")
				bed.env[key] = value
			}
			return bed
		}
	}
	t.Fatal("the test bed wrote no env file within a minute")
	return nil
}

func (bed *testbed) run(t *testing.T, command string, arguments ...string) {
	t.Helper()
	output, err := exec.Command(bed.binary, append([]string{command, bed.dir}, arguments...)...).CombinedOutput()
	check(t, "testbed "+command+": "+string(output), err)
}

// connectRunner plays a runner process that starts with this just-in-time config.
func connectRunner(t *testing.T, config string) {
	t.Helper()
	decode := func(encoded string, into any) {
		text, err := base64.StdEncoding.DecodeString(encoded)
		check(t, "decoding the config", err)
		check(t, "parsing the config", json.Unmarshal(text, into))
	}
	var files map[string]string
	var runner struct{ ServerUrl string }
	var credentials struct{ Data struct{ ClientId string } }
	decode(config, &files)
	decode(files[".runner"], &runner)
	decode(files[".credentials"], &credentials)
	hello, err := json.Marshal(map[string]any{
		"mailbox": "m", "process": "p", "pod": "ns/pod", "pod_uid": "u", "listens": true,
		"identity": map[string]any{"Config": map[string]string{"secret": credentials.Data.ClientId}},
	})
	check(t, "encoding the runner's hello", err)
	response, err := http.Post(runner.ServerUrl+"/_runner/connect", "application/json", bytes.NewReader(hello))
	check(t, "connecting the runner", err)
	check(t, "closing the reply", response.Body.Close())
}

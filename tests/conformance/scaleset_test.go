package conformance

import (
	"errors"
	"os"
	"strconv"
	"strings"
	"testing"

	"github.com/actions/scaleset"
)

func tokenClient(t *testing.T, bed *testbed, token string) *scaleset.Client {
	t.Helper()
	config := scaleset.NewClientWithPersonalAccessTokenConfig{GitHubConfigURL: bed.env["GITHUB_CONFIG_URL"], PersonalAccessToken: token}
	client, err := scaleset.NewClientWithPersonalAccessToken(config, scaleset.WithRetryMax(0))
	check(t, "making a client", err)
	return client
}

func appClient(t *testing.T, bed *testbed) *scaleset.Client {
	t.Helper()
	key, err := os.ReadFile(bed.env["GITHUB_APP_PRIVATE_KEY"])
	check(t, "reading the App's key", err)
	installation, err := strconv.ParseInt(bed.env["GITHUB_APP_INSTALLATION_ID"], 10, 64)
	check(t, "reading the installation id", err)
	auth := scaleset.GitHubAppAuth{ClientID: bed.env["GITHUB_APP_ID"], InstallationID: installation, PrivateKey: string(key)}
	config := scaleset.ClientWithGitHubAppConfig{GitHubConfigURL: bed.env["GITHUB_CONFIG_URL"], GitHubAppAuth: auth}
	client, err := scaleset.NewClientWithGitHubApp(config, scaleset.WithRetryMax(0))
	check(t, "making a client", err)
	return client
}

func TestTheOfficialClientRunsAJob(t *testing.T) {
	for _, backend := range []string{"broker", "pipelines"} {
		t.Run(backend+"/token", func(t *testing.T) {
			bed := startTestbed(t, "--backend", backend)
			runJob(t, bed, tokenClient(t, bed, bed.env["GITHUB_TOKEN"]), backend)
		})
		t.Run(backend+"/app, with odd replies", func(t *testing.T) {
			bed := startTestbed(t, "--backend", backend)
			bed.run(t, "fault", "set", "bom=true", "nulls=true", "unknown-fields=true", "zero-times=true")
			runJob(t, bed, appClient(t, bed), backend)
		})
	}
}

func TestAWrongTokenIsRefused(t *testing.T) {
	_, err := tokenClient(t, startTestbed(t), "wrong").GetRunnerGroupByName(t.Context(), scaleset.DefaultRunnerGroup)
	if err == nil || !strings.Contains(err.Error(), "401") {
		t.Fatalf("want a 401, got %v", err)
	}
}

func runJob(t *testing.T, bed *testbed, client *scaleset.Client, backend string) {
	ctx := t.Context()
	expect := func(holds bool, what string, got any) {
		t.Helper()
		if !holds {
			t.Fatalf("want %s, got %+v", what, got)
		}
	}

	group, err := client.GetRunnerGroupByName(ctx, scaleset.DefaultRunnerGroup)
	check(t, "finding the default group", err)
	set, err := client.CreateRunnerScaleSet(ctx, &scaleset.RunnerScaleSet{Name: "ci", RunnerGroupID: group.ID})
	check(t, "creating a scale set", err)
	found, err := client.GetRunnerScaleSet(ctx, group.ID, "ci")
	check(t, "finding the scale set", err)
	expect(found != nil && found.ID == set.ID && found.Labels[0].Name == "ci", "the new scale set", found)

	session, err := client.MessageSessionClient(ctx, set.ID, "first")
	check(t, "opening a session", err)
	_, err = client.MessageSessionClient(ctx, set.ID, "second")
	expect(err != nil && strings.Contains(err.Error(), "409"), "a conflict for a second session", err)

	cursor := 0
	receive := func() *scaleset.RunnerScaleSetMessage {
		t.Helper()
		message, err := session.GetMessage(ctx, cursor, 10)
		check(t, "polling", err)
		expect(message != nil, "a message", message)
		check(t, "acknowledging", session.DeleteMessage(ctx, message.MessageID))
		cursor = message.MessageID
		return message
	}
	bed.run(t, "jobs", "--label", "ci", "--count", "1", "--seconds", "3600")
	bed.run(t, "fault", "expire-tokens", "kind=queue")
	message := receive()
	if backend == "pipelines" {
		expect(len(message.JobAvailableMessages) == 1 && message.Statistics.TotalAssignedJobs == 0, "an offer", message)
		request := message.JobAvailableMessages[0].RunnerRequestID
		won, err := session.AcquireJobs(ctx, []int64{request, request + 1000})
		check(t, "acquiring", err)
		expect(len(won) == 1 && won[0] == request, "to win the offered job alone", won)
		message = receive()
	}
	expect(len(message.JobAssignedMessages) == 1 && message.Statistics.TotalAssignedJobs == 1, "an assignment", message)
	job := message.JobAssignedMessages[0]
	expect(job.JobID != "" && (job.RunnerRequestID == 0) == (backend == "broker"), "the backend's job identity", job)

	mint := func(name string) (*scaleset.RunnerScaleSetJitRunnerConfig, error) {
		return client.GenerateJitRunnerConfig(ctx, &scaleset.RunnerScaleSetJitRunnerSetting{Name: name}, set.ID)
	}
	spare, err := mint("spare")
	check(t, "minting a config", err)
	_, err = mint("spare")
	expect(errors.Is(err, scaleset.RunnerExistsError), "the name to be taken", err)
	named, err := client.GetRunnerByName(ctx, "spare")
	check(t, "finding the runner", err)
	expect(named != nil && named.ID == spare.Runner.ID && named.RunnerScaleSetID == set.ID, "the minted runner", named)
	check(t, "removing an idle runner", client.RemoveRunner(ctx, int64(spare.Runner.ID)))
	_, err = client.GetRunner(ctx, spare.Runner.ID)
	expect(errors.Is(err, scaleset.RunnerNotFoundError), "the runner to be gone", err)

	worker, err := mint("worker")
	check(t, "minting a config", err)
	connectRunner(t, worker.EncodedJITConfig)
	message = receive()
	expect(len(message.JobStartedMessages) == 1 && message.JobStartedMessages[0].RunnerID == worker.Runner.ID, "a start", message)
	err = client.RemoveRunner(ctx, int64(worker.Runner.ID))
	expect(errors.Is(err, scaleset.JobStillRunningError), "a busy runner to stay", err)
	bed.run(t, "fault", "set", "killed-job-runs=0")
	bed.run(t, "fault", "kill-runner")
	message = receive()
	expect(len(message.JobCompletedMessages) == 1 && message.JobCompletedMessages[0].JobID == job.JobID, "an end", message)
	expect(message.Statistics.TotalAssignedJobs == 0, "no assigned job", message.Statistics)

	bed.run(t, "fault", "set", "poll-hold=0.1")
	message, err = session.GetMessage(ctx, 0, 10)
	check(t, "polling an empty queue", err)
	expect(message == nil, "acknowledged messages to be gone", message)
	check(t, "closing the session", session.Close(ctx))
	check(t, "deleting the scale set", client.DeleteRunnerScaleSet(ctx, set.ID))
}

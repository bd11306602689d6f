//! GitHub's limits and outages, our own limits, and sets that leave each other alone.

use std::{collections::BTreeSet, time::Duration};

use pacer_e2e::*;

use crate::field_kit::*;

#[tokio::test]
async fn a_rate_limit_is_waited_out_as_github_asks() {
    let world = World::start().await;
    world.set("ci").apply().await;
    let mut jobs = world.start_jobs("ci", 1).await;

    for how in ["status=403", "status=403 retry-after=false"] {
        let before = world.github.call_log().len();
        world.fault(&format!("rate-limit op=mint seconds=6 {how}")).await;
        jobs.extend(world.start_jobs("ci", 1).await);

        let calls = world.github.call_log().split_off(before);
        let refused = calls.iter().filter(|call| call.op == Op::Mint && call.status == 403).count();
        assert!(refused <= 1, "{how}: it asked again before the time was up: {calls:?}");
    }

    assert!(world.github.call_log().iter().any(|call| call.status == 403), "no limit was met");

    // Longer than the listener's own longest pause.
    let polls = |status| world.github.call_log().iter().filter(|it| it.op == Op::Poll && it.status == status).count();
    world.fault("rate-limit op=poll seconds=13").await;
    finish(&world, &jobs).await;
    until("a poll is refused", || polls(429) > 0).await;
    world.run_jobs("ci", 1).await;
    assert_eq!(polls(429), 1);
    world.assert_nothing_left().await;
}

#[tokio::test]
async fn an_outage_kills_no_job_and_all_agrees_afterwards() {
    let world = World::builder().args(&["--audit-interval", "1s"]).github(|it| it.poll_hold = secs(1));
    let backoff = json!({"deregistrationLongestWait": "2s", "setLongestTransientWait": "2s", "setWait": "1s"});
    let world = start_with(world, json!({"backoff": backoff})).await;
    world.set("ci").min(3).max(4).apply().await;
    let mut jobs = world.start_jobs("ci", 1).await;
    world.wait_for_idle_runners(3).await;

    world.fault("outage").await;
    wait_for_complaint(&world, "ci", "GitHubConnected", "GitHubUnavailable").await;
    // The operator cannot hear of these, and is told to shed the runners that have them.
    jobs.extend(world.start_jobs("ci", 2).await);
    world.set("ci").min(0).max(4).apply().await;
    wait_for_complaint(&world, "ci", "Deregistered", "DeregistrationPending").await;
    world.operator.kill().await;
    world.operator.start().await;
    finish(&world, &jobs[..1]).await;
    holds_for("no job is killed", secs(5), async || {
        ensure!(world.github.counts().running == 2);
        Ok(())
    })
    .await;
    jobs.extend(world.github.queue(3, &JobSpec::on("ci")));

    world.fault("clear").await;
    finish(&world, &jobs).await;
    world.assert_nothing_left().await;
    world.wait_for(Kind::SET, "ci", |set| set.conditions().iter().all(Condition::is_true)).await;
}

#[tokio::test]
async fn an_oversized_reply_is_refused_in_plain_words() {
    let world = World::builder().github(|it| it.poll_hold = secs(1)).start().await;
    world.set("ci").apply().await;
    wait_until_serving(&world, "ci").await;

    world.fault("oversize-reply op=poll megabytes=17").await;

    let complaint = wait_for_complaint(&world, "ci", "GitHubConnected", "TooLarge").await;
    assert!(complaint.message.contains("larger than 16777216 bytes"), "{complaint:?}");
    wait_for_event(&world, "TooLarge").await;
    world.fault("clear").await;
    world.run_jobs("ci", 1).await;
    wait_until_serving(&world, "ci").await;
}

#[tokio::test]
async fn a_set_is_held_to_the_operators_limit_on_runners_and_told_so() {
    let world = World::builder().args(&["--max-runners-per-set", "2"]).start().await;
    world.set("ci").min(3).max(5).apply().await;

    let complaint = wait_for_complaint(&world, "ci", "Ready", "TooManyRunners").await;
    assert!(complaint.message.contains("--max-runners-per-set"), "{complaint:?}");
    wait_for_event(&world, "TooManyRunners").await;
    world.wait_for_idle_runners(2).await;

    // With no maximum, it is demand that can pass the limit.
    world.set("ci").apply().await;
    wait_until_serving(&world, "ci").await;
    let jobs = world.github.queue(3, &JobSpec::on("ci"));
    wait_for_complaint(&world, "ci", "Ready", "TooManyRunners").await;
    until("two jobs run", || world.github.counts().running == 2).await;
    assert_eq!(registered(&world).len(), 2);
    finish(&world, &jobs).await;
    wait_until_serving(&world, "ci").await;
}

#[tokio::test]
async fn an_idle_fleet_writes_nothing_but_its_lease() {
    // Every timer fires many times while the test looks on.
    let flags = ["--audit-interval=1s", "--credentials-interval=1s", "--settle-time=1s", "--enable-leader-election"];
    let world = World::builder().args(&flags).github(|it| it.poll_hold = Duration::from_millis(500));
    let often = json!({"recheck": "1s"});
    let world = start_with(world, json!({"scale": often, "health": often, "busy": often})).await;
    world.policy("in-cluster").settings(json!({"drift": {"batch": 5}})).apply().await;
    world.set("warm").min(3).apply().await;
    world.set("empty").apply().await;
    world.set("broken").spec(json!({"githubConfigSecret": "missing"})).apply().await;
    world.run_jobs("warm", 2).await;
    world.wait_for_idle_runners(3).await;

    let settled = wait_until_writes_cease(&world).await;
    let listings = world.github.calls(Op::ListRunners);
    until("it has audited eight times", || world.github.calls(Op::ListRunners) >= listings + 8).await;

    let all = writes(&world);
    assert!(settled > 0 && all.len() == settled, "{:#?}", &all[settled..]);
    assert!(world.operator_requests().iter().any(|it| it.is_write() && it.resource == Kind::LEASE.plural));
}

#[tokio::test]
async fn broken_sets_do_not_delay_a_sound_one() {
    // So few slots that anything which the sets share would be taken up by the hanging calls.
    let world = World::builder().args(&["--github-concurrency", "2", "--kubernetes-concurrency", "2"]).start().await;
    let silent = GitHub::start(Settings::default()).await.unwrap();
    silent.fault("hang op=mint,remove-runner").unwrap();
    world.secret("silent", &[("github_token", silent.token())]).await;
    let elsewhere = json!({"githubConfigUrl": silent.config_url(), "githubConfigSecret": "silent"});
    world.set("a-hanging").min(8).spec(elsewhere).apply().await;
    world.set("b-no-secret").min(2).spec(json!({"githubConfigSecret": "missing"})).apply().await;
    world.set("c-bad-url").min(2).spec(json!({"githubConfigUrl": "not a url"})).apply().await;
    world.set("d-crashing").min(3).tag("exit-1").apply().await;
    world.set("e-invalid").min(3).runner(json!({"ports": [{"containerPort": 0}]})).apply().await;
    world.set("sound").apply().await;
    until("registrations hang", || silent.calls(Op::Mint) >= 2).await;

    let jobs = world.run_jobs("sound", 3).await;

    for job in jobs.iter().filter_map(|job| world.github.job(*job)) {
        let waited = job.started.unwrap().duration_since(job.queued);
        assert!(waited.as_secs() < 25, "a job waited {waited:?}, about as long as a hanging call takes to time out");
    }
    for broken in ["b-no-secret", "c-bad-url", "d-crashing", "e-invalid"] {
        wait_for_complaint(&world, broken, "Ready", "").await;
    }
}

#[tokio::test]
async fn awkward_names_make_valid_and_distinct_objects() {
    let world = World::start().await;
    let (stem, long_organization) = ("very-long.".repeat(24), format!("{}-", "o".repeat(70)));
    let (long_a, long_b) = (format!("{stem}a"), format!("{stem}b"));
    let sets = [
        ("dash", "trailing-", "same"),
        ("namesake", &*long_organization, "same"),
        (&*long_a, "acme", "long-a"),
        (&*long_b, "acme", "long-b"),
    ];
    let mut jobs = Vec::new();
    for (name, organization, at_github) in sets {
        let url = world.github.config_url_for(&Scope::organization(organization));
        world.set(name).spec(json!({"githubConfigUrl": url, "runnerScaleSetName": at_github})).apply().await;
        jobs.extend(world.github.queue(1, &JobSpec::on(at_github).in_repository(&format!("{organization}/app"))));
    }

    until("every set runs its job", || world.github.counts().running == 4).await;

    let pods = world.pods().await;
    let selectors: BTreeSet<_> = pods.iter().map(|pod| pod.label("actions.github.com/scale-set-name")).collect();
    assert_eq!((pods.len(), selectors.len(), world.list(Kind::RUNNER_SET).await.len()), (4, 4, 4));
    world.delete(Kind::SET, "dash").await;
    world.delete(Kind::SET, &long_a).await;
    finish(&world, &jobs).await;
    until("only the deleted sets' scale sets are gone", || world.github.scale_sets().len() == 2).await;
    world.assert_nothing_left().await;
}

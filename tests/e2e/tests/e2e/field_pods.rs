//! Pods that are refused, disrupted, or never start.

use pacer_e2e::*;

use crate::field_kit::*;

#[tokio::test]
async fn a_full_quota_is_named_and_the_set_resumes_when_it_has_room() {
    let settings = json!({"backoff": {"setWait": "1s", "setLongestTransientWait": "2s"}});
    let world = start_with(World::builder(), settings).await;
    let allow = async |pods: &str| {
        world.apply(Kind::QUOTA, "tight", json!({"spec": {"hard": {"pods": pods}}})).await;
        world.wait_for(Kind::QUOTA, "tight", |quota| quota["status"]["hard"]["pods"] == pods).await;
    };
    allow("1").await;
    world.set("ci").apply().await;

    let jobs = world.github.queue(4, &JobSpec::on("ci"));

    let complaint = wait_for_complaint(&world, "ci", "Ready", "QuotaExceeded").await;
    assert!(complaint.message.contains("exceeded quota: tight"), "{complaint:?}");
    holds_for("waiting costs no registrations", secs(5), async || {
        ensure!(world.github.ledger().registrations <= 4, "{:?}", world.github.ledger());
        Ok(())
    })
    .await;
    allow("10").await;
    until("all jobs run", || world.github.counts().running == 4).await;
    wait_until_serving(&world, "ci").await;
    finish(&world, &jobs).await;
    world.assert_nothing_left().await;
}

#[tokio::test]
async fn an_invalid_template_is_quoted_leaves_nothing_registered_and_is_mended_by_an_edit() {
    // So long a wait that only the edit can end it.
    let world = start_with(World::builder(), json!({"backoff": {"setWait": "5m"}})).await;
    world.set("ci").runner(json!({"volumeMounts": [{"name": "missing", "mountPath": "/x"}]})).apply().await;
    let jobs = world.github.queue(3, &JobSpec::on("ci"));

    let complaint = wait_for_complaint(&world, "ci", "Ready", "InvalidTemplate").await;

    assert!(complaint.message.contains("volumeMounts[0].name: Not found: \"missing\""), "{complaint:?}");
    world.assert_nothing_left().await;
    world.set("ci").apply().await;
    finish(&world, &jobs).await;
    wait_until_serving(&world, "ci").await;
}

#[tokio::test]
async fn an_idle_runner_is_replaced_however_often_its_pod_is_deleted_or_failed() {
    // One failure that counted would stall the set for the rest of the test.
    let backoff = json!({"runnerRetries": 1, "runnerWait": "5m", "setWait": "5m"});
    let world = start_with(World::builder(), json!({"backoff": backoff})).await;
    world.set("ci").min(1).max(1).apply().await;

    let mut known = [].into();
    for round in 0..8 {
        let (name, pod) = wait_for_newcomer(&world, &known).await;
        known.insert(name);
        match round {
            6 => world.fault(&format!("fail-pod pod={pod} reason=Evicted")).await,
            _ => world.delete(Kind::POD, &pod).await,
        }
    }

    wait_for_newcomer(&world, &known).await;
    until("the old registrations are gone", || registered(&world).is_disjoint(&known)).await;
    world.run_jobs("ci", 1).await;
}

#[tokio::test]
async fn a_pod_that_fails_with_no_container_status_is_replaced() {
    let world = start_with(World::builder(), json!({"backoff": {"runnerWait": "1s"}})).await;
    world.set("ci").min(1).max(1).apply().await;

    let mut known = [].into();
    for reason in ["OutOfpods", "Evicted", "UnexpectedAdmissionError"] {
        let (name, pod) = wait_for_newcomer(&world, &known).await;
        known.insert(name);
        world.fault(&format!("fail-pod pod={pod} reason={reason}")).await;
    }

    wait_for_newcomer(&world, &known).await;
    world.run_jobs("ci", 1).await;
    world.set("ci").apply().await;
    world.assert_nothing_left().await;
}

#[tokio::test]
async fn a_dead_pods_slot_is_free_while_github_still_says_that_its_job_runs() {
    let world = World::builder().github(|it| {
        (it.killed_job_runs, it.finished_runner_listed, it.ignore_capacity) = (secs(3600), secs(3600), true);
    });
    let world = start_with(world, json!({"backoff": {"deregistrationLongestWait": "2s"}})).await;
    world.set("ci").max(1).apply().await;
    let lost = world.start_jobs("ci", 1).await[0];
    let name = world.github.job(lost).unwrap().runner.unwrap();
    world.wait_for(Kind::POD, &world.pod_of(lost), Object::is_busy).await;

    world.fault("kill-runner").await;

    world.run_jobs("ci", 1).await;
    let pending = wait_for_complaint(&world, "ci", "Deregistered", "still running").await;
    assert!(pending.message.contains(&name), "{pending:?}");
    // The duty to remove it is stored, so it outlives the process.
    world.operator.kill().await;
    world.operator.start().await;
    world.fault("end-lost-jobs").await;
    until("the dead runner is deregistered", || !registered(&world).contains(&name)).await;
    world.wait_for_condition("ci", |it| it.kind == "Deregistered" && it.is_true()).await;
}

#[tokio::test]
async fn a_pod_that_never_starts_meets_the_deadline_for_its_reason_and_an_edit_recovers() {
    let health = json!({"imagePullTimeout": "2s", "initTimeout": "3s", "unschedulableTimeout": "4s"});
    let backoff = json!({"runnerWait": "1s", "runnerRetries": 1, "setWait": "5m"});
    let world = World::builder().args(&["--settle-time", "1s"]);
    let world = start_with(world, json!({"health": health, "backoff": backoff})).await;
    let broken = [
        ("image", "Image", world.set("image").tag("unpullable")),
        ("failing", "init container setup", world.set("failing").init_container("setup", "exit-1")),
        ("hanging", "Initializing", world.set("hanging").init_container("setup", "hang")),
        ("nowhere", "nodes are available", world.set("nowhere").on_own_nodes()),
    ];
    let world = &world;
    let recovers = async |(name, why, set): (&str, &str, RunnerSet<'_>)| {
        set.apply().await;
        let jobs = world.github.queue(1, &JobSpec::on(name));
        let complaint = wait_for_complaint(world, name, "Ready", "backing off").await;
        assert!(complaint.message.contains(why), "{complaint:?}");
        eventually("its pod is gone", SOON, async || {
            ensure!(pods_of(world, name).await.is_empty());
            Ok(())
        })
        .await;
        world.set(name).apply().await;
        finish(world, &jobs).await;
        wait_until_serving(world, name).await;
    };
    let slow_node_is_given_time = async {
        world.set("slow").tag("slow-start-8").apply().await;
        let jobs = world.github.queue(1, &JobSpec::on("slow"));
        let pod = first_pod_of(world, "slow").await;
        finish(world, &jobs).await;
        assert_eq!(world.github.job(jobs[0]).unwrap().runner.as_deref(), Some(pod.name()));
    };

    tokio::join!(futures::future::join_all(broken.map(recovers)), slow_node_is_given_time);

    world.assert_nothing_left().await;
}

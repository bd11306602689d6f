//! The life of the runners of a RunnerDeployment.

use std::collections::BTreeSet;
use std::time::Instant;

use pacer_e2e::*;

use crate::deployments_kit::*;

#[tokio::test]
async fn a_persistent_pod_runs_jobs_in_turn_and_a_budget_follows_its_busy_label() {
    let world = start().await;
    world.protect_busy_runners().await;
    deploy(&world, "ci", 1, json!({"ephemeral": false})).await;
    let pod = wait_for_fleet(&world, 1).await.remove(0);
    assert_eq!(variable(pod.container("runner"), "RUNNER_EPHEMERAL"), "false");

    for _ in 0..3 {
        let jobs = world.start_jobs("ci", 1).await;
        assert_eq!(world.pod_of(jobs[0]), pod.name());
        world.wait_for(Kind::POD, pod.name(), |it| it.is_busy() && it.uid() == pod.uid()).await;
        world.wait_for(Kind::LEGACY_RUNNER, pod.name(), |it| it["status"]["busy"] == true).await;
        world.wait_for(Kind::BUDGET, "busy", |it| it["status"]["expectedPods"] == 1).await;
        assert_eq!(world.evict(pod.name()).await, 429);
        world.github.finish(jobs[0]);
        world.wait_for_success(&jobs).await;
        world.wait_for(Kind::POD, pod.name(), |it| !it.is_busy()).await;
        world.wait_for(Kind::LEGACY_RUNNER, pod.name(), |it| it["status"]["busy"] == false).await;
    }
    assert_eq!(world.github.ledger().registrations, 1);

    // Kubernetes does not recount a budget when a pod stops matching it, so only an eviction shows that it has.
    assert_eq!(world.evict(pod.name()).await, 201);
    world.wait_until_gone(Kind::POD, pod.name()).await;
    world.run_jobs("ci", 1).await;
    finish(&world, "ci").await;
}

#[tokio::test]
async fn with_ephemeral_left_out_or_true_each_pod_runs_one_job_and_is_replaced() {
    let world = start().await;
    for (name, ephemeral) in [("unsaid", Value::Null), ("said", json!(true))] {
        deploy(&world, name, 1, json!({"ephemeral": ephemeral})).await;
        let jobs = world.run_jobs(name, 3).await;
        let used: BTreeSet<String> = jobs.iter().map(|job| world.pod_of(*job)).collect();
        assert_eq!(used.len(), 3);
        for pod in &used {
            world.wait_until_gone(Kind::POD, pod).await;
        }
        let next = wait_for_fleet(&world, 1).await.remove(0);
        assert_eq!(variable(next.container("runner"), "RUNNER_EPHEMERAL"), "true");
        finish(&world, name).await;
    }
}

#[tokio::test]
async fn scaling_by_hand_a_new_image_and_a_deletion_kill_no_job_though_the_listing_shows_none() {
    let world = start().await;
    // The listing goes on calling the runners idle, so only GitHub's 422 protects their jobs.
    world.fault("set stale-busy=600").await;
    deploy(&world, "ci", 1, json!({"ephemeral": false})).await;
    world.kubectl(&["scale", "runnerdeployment/ci", "--replicas=4"]).await.unwrap();
    wait_for_fleet(&world, 4).await;
    let deployment = world.wait_for(DEPLOYMENT, "ci", |it| it["status"]["readyReplicas"] == 4).await;
    assert_eq!(world.list_labelled(Kind::POD, deployment.text("/status/selector")).await.len(), 4);

    let jobs = world.start_jobs("ci", 3).await;
    world.kubectl(&["scale", "runnerdeployment/ci", "--replicas=2"]).await.unwrap();
    wait_for_fleet(&world, 3).await;
    eventually("GitHub has refused a removal", SOON, async || {
        ensure!(world.github.ledger().removals_refused > 0);
        Ok(())
    })
    .await;
    world.github.finish(jobs[0]);
    world.github.finish(jobs[1]);
    world.fault("set stale-busy=0").await;
    wait_for_fleet(&world, 2).await;

    world.patch(DEPLOYMENT, "ci", json!({"spec": {"template": {"spec": {"image": image("v2")}}}})).await;
    let wait_for_images = async |tags: [&str; 2]| {
        eventually("the pods have these images", SOON, async || {
            let pods = wait_for_fleet(&world, 2).await;
            let mut images: Vec<_> =
                pods.iter().map(|pod| pod.container("runner")["image"].as_str().unwrap()).collect();
            images.sort();
            ensure!(images == tags.map(image), "{images:?}");
            Ok(())
        })
        .await;
    };
    wait_for_images(["v1", "v2"]).await;
    world.wait_for(DEPLOYMENT, "ci", |it| it["status"]["updatedReplicas"] == 1 && it["status"]["replicas"] == 2).await;
    world.github.finish(jobs[2]);
    wait_for_images(["v2", "v2"]).await;
    world.wait_for_success(&jobs).await;

    let last = world.start_jobs("ci", 1).await;
    world.delete(DEPLOYMENT, "ci").await;
    wait_for_reason(&world, DEPLOYMENT, "ci", "Ready", "Deleting").await;
    wait_for_fleet(&world, 1).await;
    world.github.finish_all();
    world.wait_for_success(&last).await;
    finish(&world, "ci").await;
}

#[tokio::test]
async fn a_persistent_runner_whose_container_exits_is_replaced_and_deregistered() {
    let world = start().await;
    world.policy("quick").settings(json!({"backoff": {"setWait": "1s"}})).apply().await;
    deploy(&world, "ci", 1, json!({"ephemeral": false})).await;
    for code in [0, 137] {
        let pod = wait_for_fleet(&world, 1).await.remove(0);
        let registered = world.github.runners()[0].id;
        world.fault(&format!("kill-container pod={} code={code}", pod.name())).await;
        world.wait_until_gone(Kind::POD, pod.name()).await;
        wait_for_fleet(&world, 1).await;
        assert_ne!(world.github.runners()[0].id, registered);
        world.run_jobs("ci", 1).await;
    }
    finish(&world, "ci").await;
}

#[tokio::test]
async fn a_leftover_secret_gets_a_new_token_and_a_pod_lost_while_the_operator_is_down_is_replaced() {
    let world = start().await;
    world.policy("patient").settings(json!({"backoff": {"registrationRetries": 20}})).apply().await;
    world.fault("fail op=registration-token").await;
    deploy(&world, "ci", 1, json!({"ephemeral": false})).await;
    let runner = eventually("there is a Runner", SOON, async || {
        world.list(Kind::LEGACY_RUNNER).await.pop().context("there is none")
    })
    .await;
    world.secret(runner.name(), &[("token", "expired")]).await;
    world.fault("clear").await;
    assert_eq!(wait_for_fleet(&world, 1).await[0].name(), runner.name());
    world.wait_for(Kind::LEGACY_RUNNER, runner.name(), |it| it["status"]["ready"] == true).await;

    world.operator.kill().await;
    world.delete(Kind::POD, runner.name()).await;
    world.wait_until_gone(Kind::POD, runner.name()).await;
    world.operator.start().await;
    world.run_jobs("ci", 1).await;
    wait_for_fleet(&world, 1).await;
    finish(&world, "ci").await;
}

#[tokio::test]
async fn an_idle_deployment_is_not_written_to_a_restart_keeps_its_runners_and_a_new_flag_rolls_them() {
    let world = start_with(&[&QUICK[..], &["--settle-time", "1s"]].concat()).await;
    deploy(&world, "ci", 2, json!({"ephemeral": false, "image": null})).await;
    autoscale(&world, "ci", json!({"minReplicas": 2, "metrics": [{"type": "PercentageRunnersBusy"}]})).await;
    let uids = async || wait_for_fleet(&world, 2).await.iter().map(|pod| pod.uid().to_owned()).collect::<Vec<_>>();
    let before = uids().await;
    world.wait_for(DEPLOYMENT, "ci", |it| it["status"]["readyReplicas"] == 2).await;
    world.wait_for(Kind::AUTOSCALER, "ci", |it| it["status"]["desiredReplicas"] == 2).await;

    let writes = || {
        let requests = world.operator_requests().into_iter();
        requests.filter(|it| ["create", "patch", "update", "delete"].contains(&it.verb.as_str())).count()
    };
    let (written, listed) = (writes(), world.github.calls(Op::RestListRunners));
    eventually("the operator has listed the runners six times", SOON, async || {
        ensure!(world.github.calls(Op::RestListRunners) >= listed + 6);
        Ok(())
    })
    .await;
    assert_eq!(writes(), written);

    let jobs = world.start_jobs("ci", 1).await;
    world.operator.kill().await;
    world.github.finish_all();
    world.operator.start().await;
    let next = world.start_jobs("ci", 1).await;
    world.wait_for(Kind::POD, &world.pod_of(next[0]), Object::is_busy).await;
    assert_eq!(uids().await, before);

    world.operator.args(&["--runner-image", &image("flag")]).restart().await;
    world.github.finish_all();
    eventually("all pods have the flag's image", SOON, async || {
        let pods = wait_for_fleet(&world, 2).await;
        ensure!(pods.iter().all(|pod| pod.container("runner")["image"] == image("flag")));
        Ok(())
    })
    .await;
    world.wait_for_success(&[jobs, next].concat()).await;
    finish(&world, "ci").await;
}

#[tokio::test]
async fn a_users_runner_outlives_its_pods_and_a_runner_of_arcs_is_left_alone() {
    let world = start().await;
    let anchor = world.apply(Kind::CONFIG_MAP, "anchor", json!({})).await;
    let owner =
        json!({"apiVersion": "v1", "kind": "ConfigMap", "name": "anchor", "uid": anchor.uid(), "controller": true});
    let foreign = json!({"metadata": {"ownerReferences": [owner]}, "spec": runner("foreign", json!({}))});
    let foreign = world.apply(Kind::LEGACY_RUNNER, "foreign", foreign).await;
    let metadata = json!({"labels": {"team": "web"}, "finalizers": ["example.com/other"]});
    let own =
        world.apply(Kind::LEGACY_RUNNER, "own", json!({"metadata": metadata, "spec": runner("own", json!({}))})).await;

    let jobs = world.start_jobs("own", 1).await;
    assert_eq!(world.get(Kind::POD, &world.pod_of(jobs[0])).await.unwrap().label("team"), Some("web"));
    world.wait_for(Kind::LEGACY_RUNNER, "own", |it| it.phase() == "Running" && it["status"]["busy"] == true).await;
    world.github.finish_all();
    world.run_jobs("own", 1).await;
    let kept = world.get(Kind::LEGACY_RUNNER, "own").await.unwrap();
    assert!(kept.uid() == own.uid() && !kept.is_terminating());
    assert_eq!(world.get(Kind::LEGACY_RUNNER, "foreign").await.unwrap(), foreign);

    world.delete(Kind::LEGACY_RUNNER, "foreign").await;
    world.delete(Kind::LEGACY_RUNNER, "own").await;
    world.wait_for(Kind::LEGACY_RUNNER, "own", |it| it["metadata"]["finalizers"] == json!(["example.com/other"])).await;
    world.patch(Kind::LEGACY_RUNNER, "own", json!({"metadata": {"finalizers": null}})).await;
    world.assert_nothing_left().await;
}

/// `docs/persistent-runners.md` gives the method.
#[tokio::test]
async fn two_hundred_busy_runners_use_under_half_of_a_tokens_hourly_limit() {
    const WINDOW: u64 = 30;
    let world = start_with(&[]).await;
    for name in ["ci", "other"] {
        deploy(&world, name, 100, json!({"ephemeral": false, "dockerEnabled": false, "labels": ["ci"]})).await;
    }
    eventually("200 runners are online", 4 * SOON, async || {
        ensure!(world.github.runners().iter().filter(|it| it.online).count() == 200);
        Ok(())
    })
    .await;
    for name in ["ci", "other"] {
        world.wait_for(DEPLOYMENT, name, |it| it["status"]["readyReplicas"] == 100).await;
    }

    let (before, began) = (world.github.ledger(), Instant::now());
    let mut pace = tokio::time::interval(secs(1));
    while began.elapsed() < secs(WINDOW) {
        pace.tick().await;
        world.github.queue(10, &JobSpec::on("ci").lasting(secs(13)));
    }
    let (after, elapsed) = (world.github.ledger(), began.elapsed().as_secs_f64());
    let busy = world.list_labelled(Kind::POD, "actions.github.com/runner-busy").await.len();
    assert!(busy > 0 && world.github.counts().succeeded > 100, "{busy} busy pods, {:?}", world.github.counts());

    let (to_start, used) = (before.primary_quota_used, after.primary_quota_used - before.primary_quota_used);
    let hourly = to_start as f64 + used as f64 * 3600.0 / elapsed;
    let free = after.not_modified - before.not_modified;
    println!("{to_start} requests to start, then {used} and {free} free ones in {elapsed:.0} s: {hourly:.0} an hour");
    assert!(used > 0 && hourly <= 2500.0, "{hourly:.0} requests an hour");
    assert_eq!(world.github.counts().failed, 0);
}

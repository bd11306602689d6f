//! What becomes of an EphemeralRunner for each way in which its pod can end.

use pacer_e2e::*;

use crate::arc_kit::*;

/// How often the operator has done this to the object of that name.
fn count(world: &World, verb: &str, kind: Kind, name: &str) -> usize {
    let fits = |it: &AuditEvent| it.verb == verb && it.resource == kind.plural && it.name == name && it.status < 300;
    world.operator_requests().into_iter().filter(fits).count()
}

#[tokio::test]
async fn a_pod_that_fails_with_no_job_is_made_again_until_the_runner_has_used_up_its_retries() {
    let world = World::start().await;
    retry_quickly(&world);
    world.set("crash").min(1).tag("exit-1").apply().await;
    world.set("init").min(1).init_container("prepare", "exit-1").apply().await;
    world.set("refused").min(1).tag("out-of-pods").apply().await;

    let outcomes = ["crash", "init", "refused"].map(async |set| {
        let failed = |it: &Object| it["status"]["failures"].as_object().is_some_and(|it| !it.is_empty());
        let runner = the_only(&world, Kind::RUNNER, set, failed).await;
        // ARC reads a time for each failed pod.
        for time in runner["status"]["failures"].as_object().unwrap().values() {
            time.as_str().unwrap().parse::<jiff::Timestamp>().unwrap();
        }
        world.wait_until_gone(Kind::RUNNER, runner.name()).await;
        assert_eq!(count(&world, "create", Kind::POD, runner.name()), 3, "{set}: the first pod and two retries");
        world.delete(Kind::SET, set).await;
    });
    futures::future::join_all(outcomes).await;

    world.set("evicted").min(1).apply().await;
    let name = world.wait_for_idle_runners(1).await.remove(0);
    let (runner, pod) = (world.get(Kind::RUNNER, &name).await.unwrap(), world.get(Kind::POD, &name).await.unwrap());
    world.fault(&format!("fail-pod pod={name} reason=Evicted")).await;
    world.wait_for(Kind::POD, &name, |it| it.uid() != pod.uid() && it.phase() == "Running").await;
    assert_eq!(world.get(Kind::RUNNER, &name).await.unwrap().uid(), runner.uid());
}

#[tokio::test]
async fn a_runner_that_had_a_job_is_never_retried_and_exit_0_in_a_failed_pod_is_success() {
    let world = World::start().await;
    world.set("ci").container("helper", "exit-1").apply().await;
    let name = world.pod_of(world.run_jobs("ci", 1).await[0]);
    world.wait_until_gone(Kind::RUNNER, &name).await;
    assert_eq!((count(&world, "create", Kind::POD, &name), world.github.calls(Op::RemoveRunner)), (1, 0));

    for fault in ["kill-container code=1", "fail-pod reason=OutOfmemory"] {
        let name = world.pod_of(world.start_jobs("ci", 1).await[0]);
        let runner = world.wait_for(Kind::RUNNER, &name, |it| !it.text("/status/jobId").is_empty()).await;
        let job = ["jobRepositoryName", "jobDisplayName"].map(|field| &runner["status"][field]);
        assert_eq!(job, ["acme/app", "build"]);
        world.fault(&format!("{fault} pod={name}")).await;
        world.wait_until_gone(Kind::RUNNER, &name).await;
        assert_eq!(count(&world, "create", Kind::POD, &name), 1, "{fault}");
    }
    world.assert_nothing_left().await;
}

#[tokio::test]
async fn a_pod_with_no_container_status_is_pending_and_is_replaced_once_it_has_finished() {
    let world = World::start().await;
    retry_quickly(&world);
    world.set("ci").min(1).on_own_nodes().apply().await;
    let pod = the_only(&world, Kind::POD, "ci", |_| true).await;
    world.wait_for(Kind::RUNNER, pod.name(), |it| it.phase() == "Pending" && it["status"]["ready"] != true).await;

    world.patch_status(Kind::POD, pod.name(), json!({"phase": "Succeeded"})).await;

    the_only(&world, Kind::POD, "ci", |it| it.uid() != pod.uid()).await;
}

#[tokio::test]
async fn a_deleted_runner_takes_along_what_its_container_hooks_made_and_nothing_else() {
    let world = World::builder().operator_apart().without_set_role().start().await;
    let release = world.chart_release("ci", json!({"minRunners": 1, "containerMode": {"type": "kubernetes-novolume"}}));
    world.install(&release).await;
    let name = world.wait_for_idle_runners(1).await.remove(0);
    for (object, runner) in [("step", &*name), ("other", "another-runner")] {
        let metadata = json!({"labels": {"runner-pod": runner}});
        world
            .apply(
                Kind::POD,
                object,
                json!({"metadata": metadata, "spec": {"containers": [{"name": "job", "image": "job"}]}}),
            )
            .await;
        world.apply(Kind::SECRET, object, json!({"metadata": metadata})).await;
    }
    let theirs = "backup.example/keep";
    world
        .patch(
            Kind::RUNNER,
            &name,
            json!({"metadata": {"finalizers": [RUNNER_FINALIZERS[0], theirs, RUNNER_FINALIZERS[1]]}}),
        )
        .await;

    world.delete(Kind::RUNNER, &name).await;

    world.wait_for(Kind::RUNNER, &name, |it| it["metadata"]["finalizers"] == json!([theirs])).await;
    for kind in [Kind::POD, Kind::SECRET] {
        world.wait_until_gone(kind, &name).await;
        world.wait_until_gone(kind, "step").await;
        assert!(world.get(kind, "other").await.is_some_and(|it| !it.is_terminating()));
    }
    assert!(world.github.runners().iter().all(|it| it.name != name));
    world.patch(Kind::RUNNER, &name, json!({"metadata": {"finalizers": null}})).await;
    world.uninstall(&release).await;
}

//! The operator under the narrowest rights that each way of installing it gives.

use pacer_e2e::*;
use pacer_testbed::process::Signal;

use crate::arc_kit::*;

/// The controller chart's defaults, and nothing in the set's namespace until a release brings it.
fn bare() -> WorldBuilder {
    World::builder().default_install().without_set_role()
}

/// ARC's scale-set chart grants neither.
fn expect_arcs_refusals(world: &World) {
    world.expect_refusals("patch", "pods");
    world.expect_refusals("create", "events");
}

#[tokio::test]
#[should_panic(expected = "lacked the rights")]
async fn a_test_fails_if_its_operator_is_refused() {
    let world = bare().start().await;
    world.set("ci").apply().await;
    world.wait_for_condition("ci", |it| it.message.contains("forbidden") || it.reason.contains("Forbidden")).await;
    eventually("the refusal is in the audit log", SOON, async || {
        ensure!(world.operator_requests().iter().any(|it| it.unauthorized));
        Ok(())
    })
    .await;
}

#[tokio::test]
async fn arcs_chart_works_with_its_narrow_role_and_its_objects_are_released_in_any_order_of_deletion() {
    let world = bare().start().await;
    expect_arcs_refusals(&world);
    let rbac = [Kind::ROLE, Kind::ROLE_BINDING, Kind::SERVICE_ACCOUNT];
    let (secret, set) = (&[Kind::SECRET][..], &[Kind::SET][..]);
    for (name, order) in
        [("plain", [secret, &rbac, set]), ("kube", [&rbac, set, secret]), ("plain", [set, secret, &rbac])]
    {
        let release = world.arc_release(name);
        world.install(&release).await;
        let jobs = world.start_jobs(name, 1).await;
        assert!(complaint(&world, name, "BusyLabels", "PodPatchForbidden").await.contains("patch"));
        serving(&world, name).await;
        assert!(!world.get(Kind::POD, &world.pod_of(jobs[0])).await.unwrap().is_busy());

        for kind in order.concat() {
            for object in release.iter().filter(|it| it["kind"] == kind.name) {
                world.delete(kind, object.name()).await;
            }
        }
        complaint(&world, name, "Ready", "Deleting").await;
        world.github.finish_all();

        world.wait_for_success(&jobs).await;
        world.uninstall(&release).await;
        world.assert_nothing_left().await;
        assert!(world.github.scale_sets().is_empty());
    }
}

#[tokio::test]
async fn naming_a_runner_namespace_adds_busy_labels_and_events_to_arcs_chart() {
    let world = bare().chart_values(json!({"rbac": {"allRunnerNamespaces": true}})).start().await;
    world.install(&world.arc_release("plain")).await;
    let job = world.start_jobs("plain", 1).await[0];
    world.wait_for(Kind::POD, &world.pod_of(job), Object::is_busy).await;

    world.patch(Kind::SET, "plain", json!({"spec": {"runnerGroup": "missing"}})).await;

    eventually("an Event names the trouble", SOON, async || {
        ensure!(world.events().await.iter().any(|it| it["reason"] == "RunnerGroupNotFound"));
        Ok(())
    })
    .await;
}

async fn delete_the_namespace(world: &World, set: &str) {
    world.patch(Kind::SET, set, json!({"spec": {"minRunners": 1}})).await;
    world.start_jobs(set, 1).await;
    world.wait_for_idle_runners(1).await;

    world.delete(Kind::NAMESPACE, &world.namespace).await;

    eventually("the namespace is gone", 2 * SOON, async || {
        world.get(Kind::NAMESPACE, &world.namespace).await.map_or(Ok(()), |it| Err(anyhow::anyhow!("{it:?}")))
    })
    .await;
    assert!(world.github.runners().is_empty() && world.github.scale_sets().is_empty(), "{}", world.github.summary());
}

#[tokio::test]
async fn deleting_the_namespace_of_arcs_chart_finishes_and_leaves_nothing_at_github() {
    let world = bare().start().await;
    expect_arcs_refusals(&world);
    world.install(&world.arc_release("kube")).await;
    delete_the_namespace(&world, "kube").await;
}

#[tokio::test]
async fn deleting_a_listed_namespace_finishes_if_the_rights_outlast_it_although_the_users_secret_goes_first() {
    let outlast = json!({"rbac": {"outlastNamespaces": true}});
    let world = World::builder().operator_apart().without_set_role().chart_values(outlast).start().await;
    world.install(&world.chart_release("ci", json!({"githubConfigSecret": CREDENTIALS}))).await;
    delete_the_namespace(&world, "ci").await;
}

/// Makes a namespace with a set whose name is the namespace's last word, and returns its full name.
async fn namespace_with_set(world: &World, name: &str) -> String {
    let namespace = format!("{}-{name}", world.namespace);
    let metadata = json!({"namespace": namespace});
    world.create_namespace(&namespace).await;
    world
        .apply(
            Kind::SECRET,
            CREDENTIALS,
            json!({"metadata": metadata, "stringData": {"github_token": world.github.token()}}),
        )
        .await;
    world.set(name).merge(json!({"metadata": metadata})).apply().await;
    namespace
}

#[tokio::test]
async fn only_the_one_namespace_or_the_list_is_watched_and_nothing_cluster_wide_is_needed() {
    let world = World::builder().operator_apart().build().await;
    world.set("first").apply().await;
    let (second, third) = (namespace_with_set(&world, "second").await, namespace_with_set(&world, "third").await);
    let is_untouched = async |namespace: &str| {
        !world.operator_requests().iter().any(|it| it.namespace == namespace)
            && world.list_in(namespace, Kind::SET).await[0]["metadata"]["finalizers"].is_null()
    };

    world.operator.start().await;
    world.run_jobs("first", 1).await;
    assert!(is_untouched(&second).await);

    world.operator.args(&["--watch-namespace", &second]).restart().await;
    tokio::join!(world.run_jobs("first", 1), world.run_jobs("second", 1));
    assert!(is_untouched(&third).await);
    assert!(world.operator_requests().iter().all(|it| it.resource.is_empty() || !it.namespace.is_empty()));
}

/// A deployment of one runner, whose jobs run on its name.
async fn deploy(world: &World, name: &str) {
    let runner = json!({"organization": "acme", "labels": [name], "githubAPICredentialsFrom": {"secretRef": {"name": CREDENTIALS}}});
    world.apply(Kind::RUNNER_DEPLOYMENT, name, json!({"spec": {"replicas": 1, "template": {"spec": runner}}})).await;
}

async fn with_deployments(builder: WorldBuilder) -> World {
    let world = builder.args(&["--runner-deployments"]).build().await;
    retry_quickly(&world);
    world.operator.env("GITHUB_ENTERPRISE_URL", world.github.url()).start().await;
    world
}

#[tokio::test]
async fn runner_deployments_need_no_role_but_their_own_also_for_a_stale_secret_a_crash_and_others_finalizers() {
    let world = with_deployments(World::builder().operator_apart().without_set_role()).await;
    let limit = async |secrets: &str| {
        world.apply(Kind::QUOTA, "full", json!({"spec": {"hard": {"pods": "0", "secrets": secrets}}})).await;
        world.wait_for(Kind::QUOTA, "full", |it| it["status"]["hard"]["secrets"] == secrets).await;
    };
    limit("1").await;
    deploy(&world, "builders").await;
    let is_held_up = |it: &Object| it.conditions().iter().any(|it| it.message.contains("exceeded quota"));
    world.wait_for(Kind::RUNNER_DEPLOYMENT, "builders", is_held_up).await;
    let runner = world.list(Kind::LEGACY_RUNNER).await.remove(0);

    world.operator.signal(Signal::SIGSTOP);
    limit("5").await;
    eventually("a Secret has the runner's name", SOON, async || {
        world.kubectl(&["create", "secret", "generic", runner.name()]).await
    })
    .await;
    world.operator.signal(Signal::SIGCONT);
    world.wait_for(Kind::SECRET, runner.name(), |it| it["data"].is_object()).await;

    world.operator.kill().await;
    world.delete(Kind::QUOTA, "full").await;
    world.operator.start().await;
    let job = world.start_jobs("builders", 1).await[0];

    let objects = [(Kind::LEGACY_RUNNER, &*world.pod_of(job)), (Kind::RUNNER_DEPLOYMENT, "builders")];
    for (kind, name) in objects {
        let add = r#"[{"op": "add", "path": "/metadata/finalizers/-", "value": "backup.example/keep"}]"#;
        world.kubectl(&["patch", kind.plural, name, "--type=json", "--patch", add]).await.unwrap();
    }
    world.delete(Kind::RUNNER_DEPLOYMENT, "builders").await;
    world.github.finish(job);
    for (kind, name) in objects {
        world.wait_for(kind, name, |it| it["metadata"]["finalizers"] == json!(["backup.example/keep"])).await;
        world.patch(kind, name, json!({"metadata": {"finalizers": null}})).await;
    }
    world.wait_for_success(&[job]).await;
    world.assert_nothing_left().await;
}

#[tokio::test]
async fn all_namespaces_are_watched_and_owner_references_need_the_rights_on_finalizers_where_that_is_enforced() {
    let enforce = "--enable-admission-plugins=OwnerReferencesPermissionEnforcement";
    let world =
        with_deployments(World::builder().operator_apart().without_namespace_flag().api_server_flag(enforce)).await;
    namespace_with_set(&world, "later").await;
    world.run_jobs("later", 1).await;

    for kind in [Kind::SET, Kind::RUNNER_SET, Kind::RUNNER, Kind::RUNNER_DEPLOYMENT, Kind::LEGACY_RUNNER] {
        let (name, of_sets) = (kind.plural, kind.api_version == Kind::SET.api_version);
        let role = format!("{}-pacer-{}", world.own_namespace, if of_sets { "watched" } else { "deployments" });
        let rules = world.get(Kind::CLUSTER_ROLE, &role).await.unwrap()["rules"].to_string();
        let grant = async |rules: &str| {
            world.patch(Kind::CLUSTER_ROLE, &role, json!({"rules": rules.parse::<Value>().unwrap()})).await
        };
        grant(&rules.replace(&format!("\"{name}/finalizers"), "\"nothing")).await;
        let user = format!("--as={}", world.operator_user());
        let ask = ["auth", "can-i", "update", name, "--subresource=finalizers", &user];
        eventually("the right is gone", SOON, async || {
            ensure!(world.kubectl(&ask).await.is_err());
            Ok(())
        })
        .await;

        if of_sets {
            world.set(name).min(1).apply().await;
        } else {
            deploy(&world, name).await;
        }

        let is_refused = |it: &Object| it.conditions().iter().any(|it| it.message.contains("can't set finalizers"));
        world.wait_for(if of_sets { Kind::SET } else { Kind::RUNNER_DEPLOYMENT }, name, is_refused).await;
        grant(&rules).await;
        world.start_jobs(name, 1).await;
    }
}

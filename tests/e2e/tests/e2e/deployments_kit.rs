//! What the tests of RunnerDeployments share.

use pacer_e2e::*;

pub const DEPLOYMENT: Kind = Kind::RUNNER_DEPLOYMENT;
pub const QUICK: [&str; 4] = ["--poll-interval", "1s", "--sync-period", "1s"];

/// A world whose operator, not yet started, serves RunnerDeployments on the simulated GitHub.
pub async fn prepare(arguments: &[&str]) -> World {
    let world = World::builder().args(&["--runner-deployments"]).args(arguments).build().await;
    world.operator.env("GITHUB_ENTERPRISE_URL", world.github.url());
    world
}

/// With the operator's own token, and polls a second apart.
pub async fn start() -> World {
    start_with(&QUICK).await
}

pub async fn start_with(arguments: &[&str]) -> World {
    let world = prepare(arguments).await;
    world.operator.env("GITHUB_TOKEN", world.github.token()).start().await;
    world
}

pub fn image(tag: &str) -> String {
    format!("registry.invalid/actions-runner:{tag}")
}

fn merged(mut object: Value, more: Value) -> Value {
    object.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    object.as_object_mut().unwrap().retain(|_, value| !value.is_null());
    object
}

/// The spec of a runner of the organization, whose jobs run on `label`.
pub fn runner(label: &str, fields: Value) -> Value {
    merged(json!({"organization": "acme", "labels": [label], "image": image("v1")}), fields)
}

/// Its jobs run on its name.
pub async fn deploy(world: &World, name: &str, replicas: u32, fields: Value) {
    let spec = json!({"replicas": replicas, "template": {"spec": runner(name, fields)}});
    world.apply(DEPLOYMENT, name, json!({"spec": spec})).await;
}

pub async fn autoscale(world: &World, name: &str, fields: Value) {
    let spec = json!({
        "scaleTargetRef": {"name": name}, "minReplicas": 0, "maxReplicas": 4, "scaleDownDelaySecondsAfterScaleOut": 0,
    });
    world.apply(Kind::AUTOSCALER, name, json!({"spec": merged(spec, fields)})).await;
}

/// Waits for a condition of this type and reason, and returns its message.
pub async fn wait_for_reason(world: &World, kind: Kind, name: &str, condition: &str, reason: &str) -> String {
    let object = world.wait_for(kind, name, |it| it.condition(condition).is_some_and(|it| it.reason == reason)).await;
    object.condition(condition).unwrap().message
}

/// Waits until there are just this many pods and registrations, all online.
pub async fn wait_for_fleet(world: &World, count: usize) -> Vec<Object> {
    eventually(&format!("there are {count} runners"), SOON + secs(count as u64), async || {
        let (pods, registered) = (world.pods().await, world.github.runners());
        let online = registered.iter().filter(|it| it.online).count();
        ensure!([pods.len(), registered.len(), online] == [count; 3], "{} pods, {online} online", pods.len());
        Ok(pods)
    })
    .await
}

/// Deletes a deployment, and checks that it leaves nothing behind and that no job has failed.
pub async fn finish(world: &World, name: &str) {
    world.assert_no_secret_leaked().await;
    world.delete(DEPLOYMENT, name).await;
    world.wait_until_gone(DEPLOYMENT, name).await;
    world.assert_nothing_left().await;
    assert_eq!(world.github.counts().failed, 0);
}

/// An element of a container's or a pod's list.
pub fn entry<'a>(list: &'a Value, name: &str) -> &'a Value {
    list.as_array().into_iter().flatten().find(|it| it["name"] == name).unwrap_or(&Value::Null)
}

pub fn variable<'a>(container: &'a Value, name: &str) -> &'a str {
    entry(&container["env"], name)["value"].as_str().unwrap_or_default()
}

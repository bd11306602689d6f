//! Runs the commands of `docs/rollout.md` as they are written there.

use pacer_e2e::*;

use crate::policy_kit::*;

async fn run(world: &World, script: &str) -> String {
    let script = script.replace("pacer-system", &world.namespace).replace("arc-runners", &world.namespace);
    let mut shell = tokio::process::Command::new("sh");
    shell.args(["-ec", &script]).current_dir(world.dir()).env("KUBECONFIG", &world.cluster.access.kubeconfig);
    let output = shell.env("KUBECACHEDIR", world.dir().join("cache")).output().await.unwrap();
    assert!(output.status.success(), "{script}\n{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).into()
}

#[tokio::test]
async fn the_documented_steps_take_a_policy_from_shadow_to_one_set_to_the_cluster_and_back() {
    let page = std::fs::read_to_string(repository_root().join("docs/rollout.md")).unwrap();
    let scripts: Vec<_> = page.split("```sh\n").skip(1).filter_map(|rest| rest.split("```").next()).collect();
    let [shadow, count, one_set, cluster, back, delete] = scripts[..] else { panic!("the page has other steps") };
    let world = World::start().await;
    std::fs::write(world.dir().join("my_policy.wasm"), SPARE).unwrap();
    let mut jobs = Vec::new();
    for set in ["web", "api"] {
        world.set(set).apply().await;
        jobs.extend(world.start_jobs(set, 1).await);
    }
    let (mut decisions, registered) = (Decisions::from_now(&world.operator), world.github.ledger().registrations);

    run(&world, shadow).await;
    let entry = decisions.next_with(r#""disagreed":true"#).await;
    assert_eq!((&entry["outcome"]["wanted"], &entry["steps"][1]["verdict"]["wanted"]), (&json!(1), &json!(3)));
    world.wait_for(Kind::POLICY, "spare", |policy| policy["status"]["disagreements"].as_u64() >= Some(2)).await;
    assert!(run(&world, count).await.ends_with(" disagreements, 0 failures"));
    let metrics = world.operator.metrics().await;
    assert!(metrics.value("pacer_policy_disagreements_total", &[("policy", "spare")]) >= Some(2.0));
    assert_eq!(world.github.ledger().registrations, registered, "a shadow is not obeyed");

    run(&world, one_set).await;
    assert!(world.wait_for_idle_runners(2).await.iter().all(|pod| pod.starts_with("web-")));
    run(&world, cluster).await;
    world.wait_for_idle_runners(4).await;
    run(&world, back).await;
    world.wait_for_idle_runners(0).await;
    run(&world, delete).await;

    world.github.finish_all();
    world.wait_for_success(&jobs).await;
    world.assert_nothing_left().await;
    assert!(!world.operator.metrics().await.text.contains(r#"policy="spare""#));
}

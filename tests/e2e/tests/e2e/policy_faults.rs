//! Modules that do not load, and modules that fail.

use pacer_e2e::*;

use crate::policy_kit::*;

#[tokio::test]
async fn each_module_that_cannot_load_gets_its_cause_while_the_last_good_one_serves_jobs() {
    let world =
        World::builder().args(&["--policy-max-module-size=100Ki", "--policy-max-settings-size=1Ki"]).start().await;
    world.set("ci").apply().await;
    put_module(&world, "module", SPARE).await;
    from_config_map(&world, "p", "module").apply().await;
    wait_for_policy(&world, "p", "Loaded").await;

    let wasm = |text: &str| wat::parse_str(text).unwrap();
    let later = wasm(r#"(component (instance $i) (export "pacer:policy/scale@0.9.0" (instance $i)))"#);
    let greedy = wasm(r#"(component (import "acme:db/query" (instance (export "f" (func)))))"#);
    let mut rng = fastrand::Rng::with_seed(1);
    let random = std::iter::repeat_with(|| rng.u8(..)).take(4096);
    let mut jobs = Vec::new();
    for (module, settings, cause) in [
        (vec![], json!({}), "the module is empty"),
        (SPARE[..30_000].into(), json!({}), "the module is truncated"),
        (random.collect(), json!({}), "not WebAssembly"),
        (wasm("(module)"), json!({}), "a core module, not a component"),
        (later, json!({}), "built for pacer:policy@0.9.0, but this Pacer knows pacer:policy@0.1.0"),
        (greedy, json!({}), "imports acme:db/query"),
        (PROBE.into(), json!({}), "above the size limit of 102400"),
        (SPARE.into(), json!({"runners": "x".repeat(2000)}), "above the size limit of 1024"),
        (SPARE.into(), json!({"walkers": 1}), "unknown field `walkers`"),
    ] {
        from_config_map(&world, "p", "module").settings(settings).apply().await;
        put_module(&world, "module", &module).await;
        let policy = wait_for_policy(&world, "p", cause).await;
        assert!(
            policy.text("/status/lastError").contains(cause) && policy["status"]["digest"] == digest(SPARE),
            "{policy:?}"
        );
        assert_eq!(wait_for_trouble(&world, "ci", Some(cause)).await.reason, "PolicyOutdated");
        jobs.extend(world.github.queue(1, &JobSpec::on("ci").lasting(secs(1))));
    }
    world.wait_for_success(&jobs).await;
    world.start_jobs("ci", 1).await;
    world.wait_for_idle_runners(2).await;

    from_config_map(&world, "p", "module").settings(json!({"runners": 1})).apply().await;
    wait_for_trouble(&world, "ci", None).await;
    world.wait_for_idle_runners(1).await;
}

#[tokio::test]
async fn each_way_to_fail_a_call_is_named_and_the_module_rests_for_that_set_only() {
    let world = World::start().await;
    world.set("ci").label("policy", "probe").apply().await;
    put_module(&world, "module", PROBE).await;
    let selector = json!({"selector": {"matchLabels": {"policy": "probe"}}});
    let mut jobs = Vec::new();
    for (misbehave, kind, cause) in [
        ("trap", "trap", "told to panic"),
        ("stack", "stack", "stack"),
        ("memory", "memory", "memory"),
        ("huge-reply", "reply-too-large", "reply"),
        ("loop", "fuel", "fuel"),
    ] {
        let settings = json!({"scale": {"misbehave": misbehave}});
        from_config_map(&world, "p", "module").spec(selector.clone()).settings(settings).apply().await;
        assert_eq!(wait_for_trouble(&world, "ci", Some(cause)).await.reason, "PolicyFailing");
        let labels = [("policy", "p"), ("decision", "scale"), ("kind", kind)];
        assert!(world.operator.metrics().await.value("pacer_policy_failures_total", &labels) >= Some(1.0), "{kind}");
        jobs.extend(world.github.queue(1, &JobSpec::on("ci").lasting(secs(1))));
    }
    let mut decisions = Decisions::from_now(&world.operator);
    world.wait_for_success(&jobs).await;
    world.run_jobs("ci", 2).await;
    assert_eq!(decisions.next_with(r#""kind":"rested""#).await["context"]["set"]["name"], "ci");
    world.wait_for(Kind::POLICY, "p", |it| it.text("/status/lastError").contains("fuel") && says(it, "Loaded")).await;

    // Another set still gets its calls, and one that is not selected hears nothing of it.
    world.set("other").label("policy", "probe").apply().await;
    let first = loop {
        let entry = decisions.next_with(r#""name":"other""#).await;
        if entry["decision"] == "scale" {
            break entry;
        }
    };
    assert_eq!(first["steps"][1]["failure"]["kind"], "fuel");
    world.set("plain").apply().await;
    world.run_jobs("plain", 1).await;
    wait_for_trouble(&world, "plain", None).await;
}

#[tokio::test]
async fn while_a_policy_has_no_good_version_jobs_go_on_and_scale_down_and_rolls_pause() {
    let world = World::start().await;
    world.set("ci").min(3).apply().await;
    let mut idle = world.wait_for_idle_runners(3).await;
    from_config_map(&world, "p", "late").apply().await;
    assert_eq!(wait_for_trouble(&world, "ci", Some("ConfigMap late does not exist")).await.reason, "PolicyNotLoaded");

    let mut decisions = Decisions::from_now(&world.operator);
    world.set("ci").min(1).tag("v2").apply().await;
    decisions.next_with(r#""minimum":1"#).await;
    let job = world.run_jobs("ci", 1).await[0];
    idle.retain(|pod| *pod != world.pod_of(job));
    holds_for("the other old runners stay", secs(3), async || {
        let pods = world.pods().await;
        ensure!(idle.iter().all(|name| pods.iter().any(|pod| pod.name() == name && !pod.is_terminating())), "{pods:?}");
        Ok(())
    })
    .await;

    put_module(&world, "late", EMPTY).await;
    wait_for_trouble(&world, "ci", None).await;
    eventually("one runner is left, on the new image", SOON, async || {
        let pods = world.pods().await;
        ensure!(pods.len() == 1 && pods[0].text("/spec/containers/0/image").ends_with(":v2"), "{pods:?}");
        Ok(())
    })
    .await;
}

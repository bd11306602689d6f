//! From the fields of a RunnerDeployment to its pods and its conditions.

use pacer_e2e::*;

use crate::deployments_kit::*;

async fn pod_of(world: &World, deployment: &str) -> Object {
    let job = world.start_jobs(deployment, 1).await[0];
    world.get(Kind::POD, &world.pod_of(job)).await.unwrap()
}

#[tokio::test]
async fn a_pod_has_the_fields_of_its_template_the_environment_of_the_images_and_a_docker_sidecar() {
    let world =
        start_with(&["--common-runner-labels", "shared", "--docker-registry-mirror", "https://mirror.invalid"]).await;
    let group = world.github.add_group("builders");
    let spec = runner(
        "ci",
        json!({
            "group": "builders", "image": image("ubuntu-22.04"), "workDir": "/work", "dockerMTU": 1400,
            "env": [{"name": "OWN", "value": "1"}], "dockerEnv": [{"name": "DOCKER_OWN", "value": "2"}],
            "resources": {"requests": {"cpu": 1}}, "dockerdContainerResources": {"limits": {"memory": "1Gi"}},
            "volumes": [{"name": "work", "emptyDir": {"medium": "Memory"}}, {"name": "cache", "emptyDir": {}}],
            "volumeMounts": [{"name": "cache", "mountPath": "/cache"}], "volumeSizeLimit": "2Gi",
            "initContainers": [{"name": "first", "image": image("init")}],
            "sidecarContainers": [{"name": "beside", "image": image("sidecar")}],
            "terminationGracePeriodSeconds": 77, "tolerations": [{"key": "ci", "operator": "Exists"}],
        }),
    );
    let metadata = json!({"labels": {"team": "web"}, "annotations": {"note": "kept"}});
    world.apply(DEPLOYMENT, "ci", json!({"spec": {"template": {"metadata": metadata, "spec": spec}}})).await;
    let pod = pod_of(&world, "ci").await;
    let (runner, docker, registered) = (pod.container("runner"), pod.container("docker"), &world.github.runners()[0]);

    assert!(registered.group == group && registered.labels.iter().any(|label| label == "shared"), "{registered:?}");
    let server = format!("{}/", world.github.url());
    let variables = [
        ("RUNNER_NAME", registered.name.as_str()),
        ("RUNNER_ORG", "acme"),
        ("RUNNER_LABELS", "ci,shared"),
        ("RUNNER_WORKDIR", "/work"),
        ("GITHUB_URL", &server),
        ("DOCKER_ENABLED", "true"),
        ("DOCKERD_IN_RUNNER", "false"),
        ("DOCKER_HOST", "unix:///run/docker.sock"),
        ("OWN", "1"),
    ];
    assert_eq!(variables.map(|(name, _)| (name, variable(runner, name))), variables);
    assert_eq!(entry(&runner["env"], "RUNNER_TOKEN")["valueFrom"]["secretKeyRef"]["name"], pod.name());
    assert_eq!((variable(docker, "DOCKER_GROUP_GID"), variable(docker, "DOCKER_OWN")), ("121", "2"));
    assert_eq!(docker["args"].as_array().unwrap()[3..], ["--mtu=1400", "--registry-mirror=https://mirror.invalid"]);
    assert!(docker["securityContext"]["privileged"] == true && runner["securityContext"].is_null());
    for (volume, path) in [("runner", "/runner"), ("work", "/work"), ("var-run", "/run")] {
        assert_eq!([runner, docker].map(|it| &entry(&it["volumeMounts"], volume)["mountPath"]), [path; 2]);
    }
    assert_eq!(entry(&runner["volumeMounts"], "cache")["mountPath"], "/cache");
    assert_eq!(entry(&pod["spec"]["volumes"], "work")["emptyDir"]["medium"], "Memory");
    assert_eq!(entry(&pod["spec"]["volumes"], "runner")["emptyDir"]["sizeLimit"], "2Gi");
    assert!(runner["resources"]["requests"]["cpu"] == "1" && docker["resources"]["limits"]["memory"] == "1Gi");
    assert!(pod.container("beside").is_object() && entry(&pod["spec"]["initContainers"], "first").is_object());
    assert!(pod["spec"]["terminationGracePeriodSeconds"] == 77 && pod["spec"]["tolerations"][0]["key"] == "ci");
    assert_eq!((pod.label("team"), pod.annotation("note")), (Some("web"), Some("kept")));
    wait_for_reason(&world, DEPLOYMENT, "ci", "Supported", "AllHonoured").await;
    world.assert_no_secret_leaked().await;
}

#[tokio::test]
async fn docker_can_be_in_the_runner_in_any_scope_and_kubernetes_mode_cleans_up_after_its_hooks() {
    let world = start().await;
    let inside = json!({"organization": null, "repository": "acme/app", "dockerdWithinRunnerContainer": true, "dockerMTU": 1400});
    deploy(&world, "inside", 1, inside).await;
    let pod = pod_of(&world, "inside").await;
    let runner = pod.container("runner");
    assert!(pod.container("docker").is_null() && runner["securityContext"]["privileged"] == true);
    assert_eq!(
        ["DOCKERD_IN_RUNNER", "MTU", "RUNNER_REPO"].map(|it| variable(runner, it)),
        ["true", "1400", "acme/app"]
    );

    deploy(&world, "none", 1, json!({"organization": null, "enterprise": "acme-corp", "dockerEnabled": false})).await;
    let pod = pod_of(&world, "none").await;
    assert!(pod.container("docker").is_null() && variable(pod.container("runner"), "DOCKER_ENABLED") == "false");

    // The test bed provides no volumes, so this pod is never scheduled.
    let claim = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
    let mut hooks = json!({"containerMode": "kubernetes", "workVolumeClaimTemplate": claim});
    deploy(&world, "hooks", 1, hooks.clone()).await;
    wait_for_reason(&world, DEPLOYMENT, "hooks", "Ready", "ServiceAccountRequired").await;
    hooks["serviceAccountName"] = json!("default");
    deploy(&world, "hooks", 1, hooks).await;
    let pod = eventually("there is a pod", SOON, async || {
        world.list_labelled(Kind::POD, "runner-deployment-name=hooks").await.pop().context("there is none")
    })
    .await;
    let runner = pod.container("runner");
    assert!(pod.container("docker").is_null() && variable(runner, "ACTIONS_RUNNER_REQUIRE_SAME_NODE") == "true");
    assert_eq!(variable(runner, "ACTIONS_RUNNER_CONTAINER_HOOKS"), "/runner/k8s/index.js");
    let work = &entry(&pod["spec"]["volumes"], "work")["ephemeral"]["volumeClaimTemplate"]["spec"];
    assert_eq!(work["resources"], claim["resources"]);
    world.apply(Kind::SECRET, "of-a-step", json!({"metadata": {"labels": {"runner-pod": pod.name()}}})).await;
    world
        .patch(DEPLOYMENT, "hooks", json!({"metadata": {"finalizers": ["pacer.dev/runners", "example.com/other"]}}))
        .await;
    world.delete(DEPLOYMENT, "hooks").await;
    world.wait_until_gone(Kind::SECRET, "of-a-step").await;
    world.wait_for(DEPLOYMENT, "hooks", |it| it["metadata"]["finalizers"] == json!(["example.com/other"])).await;
}

#[tokio::test]
async fn bad_specs_and_credentials_are_named_in_a_condition_and_mended_with_no_restart() {
    let world = prepare(&QUICK).await;
    world.operator.start().await;
    let own = json!({"secretRef": {"name": "own"}});
    let cases = [
        (json!({"repository": "acme/app"}), "InvalidScope", "keep one"),
        (json!({"env": "TOKEN=hunter2hunter2"}), "InvalidSpec", "env must be a list"),
        (json!({"organization": "https://example.invalid/acme"}), "InvalidScope", "not a URL"),
        (json!({}), "InvalidCredentials", "GITHUB_TOKEN"),
        (json!({"githubAPICredentialsFrom": own}), "SecretNotFound", "own"),
    ];
    for (fields, reason, words) in cases {
        deploy(&world, "ci", 1, fields).await;
        let message = wait_for_reason(&world, DEPLOYMENT, "ci", "Ready", reason).await;
        assert!(message.contains(words) && !message.contains("hunter2"), "{message}");
    }
    let token = ("github_token", world.github.token());
    world.secret("own", &[token, ("github_enterprise_url", "https://other.invalid")]).await;
    wait_for_reason(&world, DEPLOYMENT, "ci", "Ready", "UnsupportedServer").await;
    assert_eq!(world.github.ledger().calls.values().sum::<u64>(), 0);
    world.secret("own", &[("github_token", "ghp_wrong")]).await;
    wait_for_reason(&world, DEPLOYMENT, "ci", "Ready", "BadCredentials").await;
    assert_eq!(world.list(Kind::LEGACY_RUNNER).await, []);

    world.secret("own", &[token, ("github_enterprise_url", world.github.url())]).await;
    let env = json!([{"name": "RUNNER_EPHEMERAL", "value": "false"}]);
    deploy(&world, "ci", 1, json!({"githubAPICredentialsFrom": own, "nodeselector": {"a": "b"}, "env": env})).await;
    let message = wait_for_reason(&world, DEPLOYMENT, "ci", "Supported", "UnsupportedField").await;
    assert!(message.contains("nodeselector") && message.contains("RUNNER_EPHEMERAL"), "{message}");
    wait_for_reason(&world, DEPLOYMENT, "ci", "Ready", "Serving").await;
    world.run_jobs("ci", 1).await;
    let events = world.events().await;
    for reason in ["InvalidScope", "BadCredentials", "UnsupportedField"] {
        assert!(events.iter().any(|event| event["reason"] == reason), "no Event for {reason}");
    }
    finish(&world, "ci").await;
}

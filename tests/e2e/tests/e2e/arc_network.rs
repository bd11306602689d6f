//! A proxy and a private CA, each for one set.

use pacer_e2e::*;

use crate::arc_kit::*;

#[tokio::test]
async fn a_proxy_carries_all_of_its_sets_traffic_and_no_others_and_no_proxy_holds() {
    let world = World::builder().args(&["--credentials-interval=1s"]).start().await;
    let password = "p@ss:w/rd %41";
    let (guarded, open, unused) =
        tokio::join!(Proxy::start(Some(("ci", password))), Proxy::start(None), Proxy::start(None));
    world.secret("login", &[("username", "ci"), ("password", password)]).await;
    let with_login = json!({"url": guarded.url(), "credentialSecretRef": "login"});
    let sets = [
        ("guarded", json!({"http": with_login, "https": with_login, "noProxy": ["a.example", ".b.example"]})),
        ("open", json!({"http": {"url": open.url()}})),
        ("exempt", json!({"http": {"url": unused.url()}, "noProxy": ["127.0.0.1"]})),
        ("direct", Value::Null),
    ];
    let mut pods = Vec::new();
    for (name, proxy) in &sets {
        world.set(name).spec(json!({"proxy": proxy})).apply().await;
    }
    for (name, _) in &sets {
        pods.push(world.get(Kind::POD, &world.pod_of(world.start_jobs(name, 1).await[0])).await.unwrap());
    }

    for (name, proxy) in [("guarded", &guarded), ("open", &open)] {
        let requests = proxy.requests();
        assert!(requests.iter().all(|it| it.allowed), "{requests:?}");
        for (other, _) in &sets {
            let id = world.github.scale_set(other).unwrap().id;
            for call in ["sessions", "generatejitconfig"] {
                let passed = requests.iter().any(|it| it.path.contains(&format!("/{id}/{call}")));
                assert_eq!(passed, name == *other, "{call} of {other}, by the proxy of {name}");
            }
        }
        assert!(requests.iter().any(|it| it.path.contains("registration-token")), "{requests:?}");
    }
    assert_eq!(unused.requests(), []);
    let variables = ["http_proxy", "https_proxy", "no_proxy"];
    let given: Vec<_> = pods.iter().map(|pod| variables.map(|name| !variable(pod, name).is_null())).collect();
    assert_eq!(given, [[true, true, true], [true, false, false], [true, false, true], [false; 3]]);
    let name = variable(&pods[0], "http_proxy")["valueFrom"]["secretKeyRef"]["name"].as_str().unwrap();
    let secret = world.get(Kind::SECRET, name).await.unwrap();
    let url: reqwest::Url = data(&secret, "https_proxy").parse().unwrap();
    assert_eq!((url.username(), url.password()), ("ci", Some("p%40ss%3Aw%2Frd%20%2541")));
    assert_eq!(data(&secret, "no_proxy"), "a.example,.b.example");

    world.secret("login", &[("username", "ci"), ("password", "mistyped")]).await;
    world.wait_for(Kind::SECRET, name, |it| data(it, "http_proxy").contains("ci:mistyped@")).await;
    world.wait_for_condition("guarded", |it| it.kind == "GitHubConnected" && it.message.contains("proxy")).await;
    world.secret("login", &[("username", "ci"), ("password", password)]).await;
    world.github.finish_all();
    world.delete(Kind::SET, "guarded").await;
    world.wait_until_gone(Kind::SET, "guarded").await;
    world.wait_until_gone(Kind::SECRET, name).await;
    assert!(guarded.requests().iter().any(|it| it.method == "DELETE") && world.github.scale_set("guarded").is_none());
    assert!(["w/rd", "w%2Frd", "mistyped"].iter().all(|part| !world.operator.log().contains(part)));
}

#[tokio::test]
async fn a_private_ca_is_trusted_only_by_the_set_that_names_it_also_through_a_proxy() {
    let world = World::builder().github(|it| it.tls = true).operator_apart().without_set_role().start().await;
    let proxy = Proxy::start(None).await;
    world.apply(Kind::CONFIG_MAP, "ca", json!({"data": {"ca.crt": world.github.ca_pem()}})).await;
    let tls = json!({"certificateFrom": {"configMapKeyRef": {"name": "ca", "key": "ca.crt"}}});
    let release = world.chart_release("ci", json!({"githubServerTLS": tls, "proxy": {"https": {"url": proxy.url()}}}));
    world.install(&release).await;
    world.set("direct").spec(json!({"githubServerTLS": tls})).apply().await;
    world.set("wary").apply().await;

    world.run_jobs("ci", 1).await;
    world.run_jobs("direct", 1).await;

    assert!(proxy.requests().iter().any(|it| it.method == "CONNECT"));
    the_only(&world, Kind::RUNNER_SET, "ci", |it| it["spec"]["ephemeralRunnerSpec"]["githubServerTLS"] == tls).await;
    world.wait_for_condition("wary", |it| it.kind == "GitHubConnected" && it.message.contains("certificate")).await;
    assert!(world.github.scale_set("wary").is_none());
    world.assert_no_secret_leaked().await;
}

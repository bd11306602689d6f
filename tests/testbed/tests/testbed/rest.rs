use std::time::Duration;

use pacer_testbed::github::{JobSpec, Scope};
use reqwest::Method;

use crate::client::{Client, send};

const RUNNERS: &str = "orgs/acme/actions/runners";

#[tokio::test]
async fn the_listing_is_paged_and_an_unchanged_page_is_free() {
    let client = Client::start(|_| {}).await;
    for name in ["a", "b", "c"] {
        client.register(name).await;
    }
    let list = || client.rest(Method::GET, &format!("{RUNNERS}?per_page=2"));
    let first = send(list()).await;
    let next = first.headers["link"].to_str().unwrap().split(['<', '>']).nth(1).unwrap();
    let second = send(client.http.get(next).bearer_auth(client.github.token())).await;
    assert_eq!((&second.body["runners"][0]["name"], second.headers.get("link")), (&"c".into(), None));

    let used = client.github.ledger().primary_quota_used;
    assert_eq!(send(list().header("if-none-match", &first.headers["etag"])).await.status, 304);
    assert_eq!(client.github.ledger().primary_quota_used, used);
    client.github.queue(1, &JobSpec::on("self-hosted,big"));
    assert_eq!(send(list().header("if-none-match", &first.headers["etag"])).await.body["runners"][0]["busy"], true);
}

#[tokio::test]
async fn a_runner_that_is_listed_as_idle_may_be_busy_and_refuse_removal() {
    let client = Client::start(|settings| settings.stale_busy = Duration::from_secs(600)).await;
    client.register("a").await;
    let job = client.github.queue(1, &JobSpec::on("big"))[0];
    let listed = &send(client.rest(Method::GET, RUNNERS)).await.body["runners"][0];
    let remove = async || send(client.rest(Method::DELETE, &format!("{RUNNERS}/{}", listed["id"]))).await.status;
    assert_eq!((&listed["busy"], remove().await), (&false.into(), 422));
    client.github.finish(job);
    assert_eq!((remove().await, remove().await), (204, 404));
}

#[tokio::test]
async fn runs_move_from_queued_to_in_progress_with_their_jobs() {
    let client = Client::start(|_| {}).await;
    client.github.queue(2, &JobSpec { one_run: true, ..JobSpec::on("big") });
    let get =
        async |path: &str| send(client.rest(Method::GET, &format!("repos/acme/app/actions/runs{path}"))).await.body;
    assert_eq!(get("?status=queued").await["total_count"], 1);
    client.register("a").await;
    assert_eq!(get("?status=queued").await["total_count"], 0);
    let jobs = get(&format!("/{}/jobs", get("?status=in_progress").await["workflow_runs"][0]["id"])).await;
    assert_eq!([&jobs["jobs"][0]["status"], &jobs["jobs"][1]["status"]], ["in_progress", "queued"]);
}

#[tokio::test]
async fn a_spent_quota_gives_403_with_the_reset_time() {
    let client = Client::start(|settings| settings.rate_limit = 2).await;
    assert_eq!(send(client.rest(Method::GET, RUNNERS)).await.status, 200);
    let refused = send(client.rest(Method::GET, RUNNERS)).await;
    assert_eq!((refused.status, refused.headers["x-ratelimit-remaining"].as_bytes()), (403, &b"0"[..]));
    assert!(refused.headers.contains_key("x-ratelimit-reset"));
}

#[tokio::test]
async fn a_token_works_only_in_its_scope_and_kind_and_until_it_is_revoked() {
    let client = Client::start(|_| {}).await;
    let status = async |token: &str, path: &str| {
        send(client.http.get(format!("{}/api/v3/{path}", client.github.url())).bearer_auth(token)).await.status
    };
    let narrow = client.github.add_token(Some(Scope::repository("acme/app")));
    assert_eq!(status(&narrow, "repos/acme/app/actions/runners").await, 200);
    assert_eq!(status(&narrow, RUNNERS).await, 403);
    assert_eq!(status(&client.registration_token, RUNNERS).await, 401);
    assert_eq!(status(client.github.token(), "orgs/unknown/actions/runners").await, 404);
    client.github.revoke(client.github.token()).unwrap();
    assert_eq!((status(client.github.token(), RUNNERS).await, client.mint("a").await.status), (401, 401));
}

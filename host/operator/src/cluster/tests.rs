use std::convert::Infallible;

use futures::future::{join_all, try_join_all};
use kube::client::Body;
use prometheus_client::registry::Registry;

use super::*;

/// The path of each request, and when it came.
type Seen = Arc<Mutex<Vec<(String, Instant)>>>;

const LATENCY: Duration = Duration::from_millis(20);

/// An API server that refuses its first `refusals` requests with a 429.
fn cluster(concurrency: usize, refusals: usize) -> (Cluster, Seen) {
    let seen = Seen::default();
    let log = seen.clone();
    let server = tower::service_fn(move |request: http::Request<Body>| {
        log.lock().push((request.uri().path().to_owned(), Instant::now()));
        let status = if log.lock().len() <= refusals { 429 } else { 200 };
        async move {
            tokio::time::sleep(LATENCY).await;
            let reply = http::Response::builder().status(status).header(header::RETRY_AFTER, "2");
            Ok::<_, Infallible>(reply.body(Body::from(b"{}".to_vec())).unwrap())
        }
    });
    (Cluster::new(kube::Client::new(server, "default"), Metrics::new(&mut Registry::default(), 0), concurrency), seen)
}

#[tokio::test]
async fn requests_are_bounded_and_a_429_holds_them_all_back_for_as_long_as_it_says() {
    let (cluster, seen) = cluster(3, 3);
    try_join_all((0..12).map(|_| cluster.get_path::<Value>("/"))).await.unwrap();
    let times: Vec<Instant> = seen.lock().iter().map(|(_, at)| *at).collect();
    assert_eq!(times.len(), 15);
    assert!(times[3] - times[0] >= Duration::from_secs(2), "{times:?}");
    assert!(times.windows(4).all(|four| four[3] - four[0] >= LATENCY), "{times:?}");
}

#[tokio::test]
async fn a_backlog_of_new_runners_holds_no_other_request_up() {
    let (cluster, seen) = cluster(6, 0);
    let begin = async |_| {
        let _opening = cluster.opening().await.unwrap();
        cluster.get_path::<Value>("/runner").await.unwrap();
    };
    let (_, label) = tokio::join!(biased; join_all((0..20).map(begin)), cluster.get_path::<Value>("/label"));
    label.unwrap();
    assert!(seen.lock().iter().take(3).any(|(path, _)| path == "/label"), "{seen:?}");
}

//! How the other commands reach a running `testbed up`: over loopback, at the URL in `DIR/control`.

use std::{fs, path::Path};

use anyhow::{Context, Result, anyhow};
use axum::{Json, Router, routing::post};
use kube::Client;
use pacer_testbed::{
    faults::Fault,
    github::{GitHub, JobSpec},
    loopback_client,
};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::{
    net::TcpListener,
    sync::{mpsc, oneshot},
};

pub const FILE: &str = "control";

#[derive(Serialize, Deserialize)]
pub enum Request {
    Jobs { count: usize, spec: JobSpec },
    State,
    Ledger,
    Fault { name: String, arguments: Vec<String> },
}

/// Hands a fault to the owner of the control plane, with a way to answer.
type Plane = mpsc::UnboundedSender<(Fault, oneshot::Sender<Result<()>>)>;

/// Serves in the background, and returns the URL.
pub async fn serve(github: GitHub, cluster: Option<Client>, plane: Plane) -> Result<String> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    // The random path keeps a stale file from reaching another test bed on the same port.
    let path = format!("/{:016x}", fastrand::u64(..));
    let url = format!("http://{}{path}", listener.local_addr()?);
    let handler = move |Json(request)| async move {
        Json(handle(&github, cluster.as_ref(), &plane, request).await.map_err(|error| format!("{error:#}")))
    };
    tokio::spawn(axum::serve(listener, Router::new().route(&path, post(handler))).into_future());
    Ok(url)
}

async fn handle(github: &GitHub, cluster: Option<&Client>, plane: &Plane, request: Request) -> Result<Value> {
    match request {
        Request::Jobs { count, spec } => _ = github.queue(count, &spec),
        Request::State => return Ok(github.summary()),
        Request::Ledger => return Ok(json!({"totals": github.ledger(), "jobs": github.jobs()})),
        Request::Fault { name, arguments } => {
            let fault = Fault::new(&name, arguments.iter().map(String::as_str))?;
            if fault.strikes_control_plane() {
                let (reply, outcome) = oneshot::channel();
                _ = plane.send((fault, reply));
                outcome.await.with_context(|| format!("{name} needs a control plane, and there is none here"))??;
            } else {
                fault.inject(github, cluster).await?;
            }
        }
    }
    Ok(Value::Null)
}

pub async fn send(dir: &Path, request: &Request) -> Result<Value> {
    let exchange = async {
        let url = fs::read_to_string(dir.join(FILE))?;
        let response = loopback_client().post(url.trim()).json(request).send().await?;
        anyhow::Ok(response.error_for_status()?.json::<Result<Value, String>>().await?)
    };
    let absent = || {
        format!("no test bed is ready in {0}; start one with `testbed up {0}` and wait for its env file", dir.display())
    };
    exchange.await.with_context(absent)?.map_err(|message| anyhow!(message))
}

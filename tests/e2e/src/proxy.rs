//! An HTTP proxy that records what passes, and connects only to loopback.

use std::sync::Arc;

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use pacer_testbed::is_loopback;
use parking_lot::Mutex;
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader, copy_bidirectional},
    net::{TcpListener, TcpStream},
    task::{JoinHandle, JoinSet},
};

use crate::OrFail;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ProxyRequest {
    /// `CONNECT` for a tunnel.
    pub method: String,
    /// As `host:port`.
    pub target: String,
    /// The path of a plain request.
    pub path: String,
    /// False if it was refused for its credentials or its target.
    pub allowed: bool,
}

pub struct Proxy {
    url: String,
    requests: Arc<Mutex<Vec<ProxyRequest>>>,
    server: JoinHandle<()>,
}

impl Proxy {
    /// With a user name and a password, it demands them.
    pub async fn start(credentials: Option<(&str, &str)>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.or_fail("starting a proxy");
        let url = format!("http://{}", listener.local_addr().or_fail("starting a proxy"));
        let demanded = credentials
            .map(|(user, password)| format!("Basic {}", BASE64_STANDARD.encode(format!("{user}:{password}"))));
        let requests = Arc::<Mutex<Vec<ProxyRequest>>>::default();
        let record = requests.clone();
        let server = tokio::spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((client, _)) = listener.accept().await {
                while connections.try_join_next().is_some() {}
                connections.spawn(relay(client, demanded.clone(), record.clone()));
            }
        });
        Self { url, requests, server }
    }

    pub fn url(&self) -> &str {
        &self.url
    }

    pub fn requests(&self) -> Vec<ProxyRequest> {
        self.requests.lock().clone()
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.server.abort();
    }
}

/// Serves one tunnel, or one plain request: the connection is closed after it, so that every request is recorded.
async fn relay(client: TcpStream, demanded: Option<String>, record: Arc<Mutex<Vec<ProxyRequest>>>) -> Result<()> {
    let mut client = BufReader::new(client);
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") && client.read_line(&mut head).await? > 0 {}
    let mut words = head.split_whitespace();
    let (method, uri) = (words.next().context("no method")?, words.next().context("no target")?.parse::<http::Uri>()?);
    let (host, port) = (uri.host().context("no host")?, uri.port_u16().unwrap_or(80));
    let path = uri.path_and_query().map_or("", |path| path.as_str());
    let (hop, headers): (Vec<_>, Vec<_>) = head
        .lines()
        .filter_map(|line| line.split_once(": "))
        .partition(|(name, _)| name.eq_ignore_ascii_case("connection") || name.to_lowercase().starts_with("proxy-"));
    let given = hop.iter().find(|(name, _)| name.eq_ignore_ascii_case("proxy-authorization")).map(|(_, value)| *value);
    let refusal = if demanded.is_some() && demanded.as_deref() != given {
        Some("407 Proxy Authentication Required\r\nProxy-Authenticate: Basic")
    } else {
        (!is_loopback(host)).then_some("403 Forbidden")
    };
    let target = format!("{host}:{port}");
    record.lock().push(ProxyRequest {
        method: method.into(),
        target: target.clone(),
        path: path.into(),
        allowed: refusal.is_none(),
    });
    if let Some(refusal) = refusal {
        client
            .write_all(format!("HTTP/1.1 {refusal}\r\nContent-Length: 0\r\nConnection: close\r\n\r\n").as_bytes())
            .await?;
        // Closing with a request's body unread would reset the connection under the reply.
        tokio::io::copy(&mut client, &mut tokio::io::sink()).await?;
        return Ok(());
    }
    let mut server = TcpStream::connect(target).await?;
    if method == "CONNECT" {
        client.write_all(b"HTTP/1.1 200 Connection established\r\n\r\n").await?;
    } else {
        let headers: String = headers.iter().map(|(name, value)| format!("{name}: {value}\r\n")).collect();
        server.write_all(format!("{method} {path} HTTP/1.1\r\n{headers}Connection: close\r\n\r\n").as_bytes()).await?;
    }
    copy_bidirectional(&mut client, &mut server).await?;
    Ok(())
}

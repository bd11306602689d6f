use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use pacer_github::{Client, ConfigUrl, Credentials, ErrorKind, Proxy, ProxyServer, Transport, TransportError};
use rustls::pki_types::PrivatePkcs8KeyDer;
use tokio::net::{TcpListener, TcpStream};

use crate::server::*;

fn through(proxy: &Server, no_proxy: &[&str]) -> Transport {
    let server = Some(ProxyServer::new(&proxy.url).unwrap().with_credentials("me@co", "p%41:/ss\n"));
    let no_proxy = no_proxy.iter().map(ToString::to_string).collect();
    Transport { proxy: Some(Proxy { http: server.clone(), https: server, no_proxy }), extra_ca_pem: None }
}

/// Serves `server` over TLS, and returns its address and certificate.
async fn behind_tls(server: &Server) -> (String, String) {
    let identity = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let key = PrivatePkcs8KeyDer::from(identity.signing_key.serialize_der());
    let config = rustls::ServerConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into())
        .with_safe_default_protocol_versions()
        .and_then(|config| {
            config.with_no_client_auth().with_single_cert(vec![identity.cert.der().clone()], key.into())
        });
    let acceptor = tokio_rustls::TlsAcceptor::from(Arc::new(config.unwrap()));
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (url, backend) = (format!("https://{}", listener.local_addr().unwrap()), server.url.replace("http://", ""));
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            let Ok(mut stream) = acceptor.accept(stream).await else { continue };
            let mut backend = TcpStream::connect(&backend).await.unwrap();
            tokio::spawn(async move { tokio::io::copy_bidirectional(&mut stream, &mut backend).await });
        }
    });
    (url, identity.cert.pem())
}

#[tokio::test]
async fn a_proxy_carries_only_its_own_clients_traffic_with_its_credentials() {
    let (github, proxy) = (Server::start().await, Server::start().await);
    let transport = through(&proxy, &["example.com"]);
    client_of(&github.url, &transport).registration_token().await.unwrap();
    let carried = &proxy.seen(REGISTRATION)[0];
    let login = format!("Basic {}", BASE64_STANDARD.encode("me@co:p%41:/ss"));
    assert!(carried.uri.to_string().starts_with(&github.url));
    assert_eq!((carried.header("proxy-authorization"), github.total()), (login.as_str(), 0));
    assert!(!format!("{transport:?}").contains("ss"));

    github.client().registration_token().await.unwrap();
    client_of(&github.url, &through(&proxy, &["127.0.0.0/8"])).registration_token().await.unwrap();
    assert_eq!((proxy.total(), github.total()), (1, 2));
    assert!(github.seen(REGISTRATION).iter().all(|seen| seen.header("proxy-authorization").is_empty()));
}

#[tokio::test]
async fn https_asks_the_proxy_for_a_tunnel_and_shows_it_no_token() {
    let (github, proxy) = (Server::start().await, Server::start().await);
    let (url, _) = behind_tls(&github).await;
    proxy.on("CONNECT ", [status(407)]);
    let error = client_of(&url, &through(&proxy, &[])).registration_token().await.unwrap_err();
    assert!(error.to_string().contains("proxy authorization required"), "{error}");
    let tunnel = &proxy.seen("CONNECT ")[0];
    assert!(tunnel.header("proxy-authorization").starts_with("Basic ") && tunnel.header("authorization").is_empty());
}

#[tokio::test]
async fn a_private_ca_is_trusted_only_where_it_is_given() {
    let server = Server::start().await;
    let (url, pem) = behind_tls(&server).await;
    let error = client_of(&url, &direct()).registration_token().await.unwrap_err();
    assert!(error.to_string().contains("certificate") && !error.may_have_taken_effect(), "{error}");

    let saved = format!("\u{feff}{}", pem.replace('\n', "\r\n  "));
    let client = client_of(&url, &Transport { extra_ca_pem: Some(saved), ..direct() });
    client.registration_token().await.unwrap();
    // The server names a service URL in plain HTTP.
    assert_eq!(client.list_runners().await.unwrap_err().kind(), ErrorKind::BadReply);
    assert!(server.seen(LIST).is_empty());
}

#[test]
fn a_bad_ca_bundle_or_proxy_url_is_refused() {
    let with_ca = |pem: &str| {
        let transport = Transport { extra_ca_pem: Some(pem.into()), ..direct() };
        let url = ConfigUrl::parse("https://git.example/acme").unwrap();
        Client::new(url, Credentials::token(PAT).unwrap(), &transport, quick()).unwrap_err()
    };
    assert_eq!(with_ca("hello"), TransportError::Certificates);
    assert!(matches!(with_ca("-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----"), TransportError::Tls(_)));
    assert_eq!(ProxyServer::new("socks5://me:hunter2@proxy"), Err(TransportError::ProxyUrl));
    assert_eq!(ProxyServer::new("proxy:3128\n").unwrap().expose_url(), "http://proxy:3128");
}

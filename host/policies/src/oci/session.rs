//! Requests to one repository: logging in, redirects, and bodies of bounded size.

use std::collections::HashMap;

use reqwest::header::{ACCEPT, CONTENT_TYPE, LOCATION, WWW_AUTHENTICATE};
use reqwest::{Method, RequestBuilder, Response, StatusCode};
use secrecy::{ExposeSecret, SecretString};
use serde_json::Value;
use url::Url;

use super::access::authority;
use super::{Client, Credentials, Error, MANIFEST_TYPES, MAX_DOCUMENT_BYTES, Reference};

const MAX_REDIRECTS: usize = 5;

pub(super) struct Session<'a> {
    client: &'a Client,
    credentials: &'a Credentials,
    /// Of the repository. Only its origin is sent the proof.
    base: Url,
    scope: String,
    proof: Proof,
}

enum Proof {
    None,
    Password,
    Token(SecretString),
}

impl<'a> Session<'a> {
    pub fn new(client: &'a Client, to: &Reference, credentials: &'a Credentials, actions: &str) -> Result<Self, Error> {
        let base = join(&client.access.base(&to.registry)?, &format!("{}/", to.repository))?;
        Ok(Self {
            client,
            credentials,
            base,
            scope: format!("repository:{}:{actions}", to.repository),
            proof: Proof::None,
        })
    }

    pub fn url(&self, path: &str) -> Result<Url, Error> {
        join(&self.base, path)
    }

    /// Returns only a successful response. `body` is a media type and the content.
    pub async fn send(&mut self, method: Method, mut url: Url, body: Option<(&str, &[u8])>) -> Result<Response, Error> {
        let (mut redirects, mut logged_in) = (0, false);
        loop {
            self.client.access.check(&url, "redirect target")?;
            let at_home = url.origin() == self.base.origin();
            let mut request = self.client.http()?.request(method.clone(), url.clone()).header(ACCEPT, MANIFEST_TYPES);
            if let Some((media_type, content)) = body {
                request = request.header(CONTENT_TYPE, media_type).body(content.to_vec());
            }
            request = match &self.proof {
                Proof::Password if at_home => self.with_password(request),
                Proof::Token(token) if at_home => request.bearer_auth(token.expose_secret()),
                _ => request,
            };
            let response = request.send().await.map_err(|error| Error::transport(&url, error))?;
            match response.status() {
                status if status.is_success() => return Ok(response),
                status if status.is_redirection() && redirects < MAX_REDIRECTS => {
                    url = location(&response)?;
                    redirects += 1;
                }
                status if status.is_redirection() => {
                    return Err(Error::Protocol(format!("there are more than {MAX_REDIRECTS} redirects")));
                }
                StatusCode::UNAUTHORIZED if at_home && !logged_in => {
                    self.proof = self.log_in(&response).await?;
                    logged_in = true;
                }
                _ => return Err(self.refusal(response).await),
            }
        }
    }

    fn with_password(&self, request: RequestBuilder) -> RequestBuilder {
        match self.credentials {
            Credentials::Password { username, password } => {
                request.basic_auth(username, Some(password.expose_secret()))
            }
            _ => request,
        }
    }

    async fn log_in(&self, refusal: &Response) -> Result<Proof, Error> {
        let challenges = refusal.headers().get_all(WWW_AUTHENTICATE).into_iter();
        let Some(mut challenge) = challenges.filter_map(|header| bearer_challenge(header.to_str().ok()?)).next() else {
            return Ok(Proof::Password);
        };
        let realm = challenge.get("realm").and_then(|realm| Url::parse(realm).ok());
        let realm = realm.ok_or_else(|| Error::Protocol("the registry names no token service".into()))?;
        self.client.access.check(&realm, "token service")?;
        let service = challenge.remove("service");
        let mut query = vec![("scope", self.scope.as_str())];
        query.extend(service.as_deref().map(|service| ("service", service)));
        let http = self.client.http()?;
        let request = if let Credentials::IdentityToken(token) = self.credentials {
            query.extend([("grant_type", "refresh_token"), ("client_id", "pacer")]);
            query.push(("refresh_token", token.expose_secret()));
            let form = url::form_urlencoded::Serializer::new(String::new()).extend_pairs(query).finish();
            http.post(realm.clone()).header(CONTENT_TYPE, "application/x-www-form-urlencoded").body(form)
        } else {
            self.with_password(http.get(realm.clone()).query(&query))
        };
        let response = request.send().await.map_err(|error| Error::transport(&realm, error))?;
        if !response.status().is_success() {
            return Err(self.refusal(response).await);
        }
        let answer: Value =
            serde_json::from_slice(&read(response, "token", MAX_DOCUMENT_BYTES).await?).unwrap_or_default();
        let token = answer["token"].as_str().or(answer["access_token"].as_str());
        token
            .map(|token| Proof::Token(token.into()))
            .ok_or_else(|| Error::Protocol("the token service gave none".into()))
    }

    /// Of the answer only its error code is kept, since a server's text may repeat what it was sent.
    async fn refusal(&self, response: Response) -> Error {
        let (host, status) = (authority(response.url()), response.status());
        match status {
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN if matches!(self.credentials, Credentials::Anonymous) => {
                Error::LoginNeeded { host }
            }
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => Error::Denied { host },
            StatusCode::NOT_FOUND => Error::NotFound { host },
            _ => {
                let body = read(response, "error", MAX_DOCUMENT_BYTES).await.unwrap_or_default();
                let body: Value = serde_json::from_slice(&body).unwrap_or_default();
                let is_code = |code: &&str| code.len() < 40 && code.chars().all(|c| c.is_ascii_uppercase() || c == '_');
                let code = body["errors"][0]["code"].as_str().filter(is_code);
                Error::Status {
                    host,
                    status: code.map_or_else(|| status.to_string(), |code| format!("{status} ({code})")),
                }
            }
        }
    }
}

fn join(base: &Url, path: &str) -> Result<Url, Error> {
    base.join(path).map_err(|error| Error::Protocol(format!("an address is malformed: {error}")))
}

pub(super) fn location(response: &Response) -> Result<Url, Error> {
    let location = response.headers().get(LOCATION).and_then(|header| header.to_str().ok());
    join(response.url(), location.ok_or_else(|| Error::Protocol("an answer lacks its Location".into()))?)
}

/// Stops at the first chunk beyond `limit`, whatever length was announced.
pub(super) async fn read(mut response: Response, what: &'static str, limit: usize) -> Result<Vec<u8>, Error> {
    let (url, mut bytes) = (response.url().clone(), Vec::new());
    while let Some(chunk) = response.chunk().await.map_err(|error| Error::transport(&url, error))? {
        if bytes.len() + chunk.len() > limit {
            return Err(Error::TooLong { what, limit });
        }
        bytes.extend_from_slice(&chunk);
    }
    Ok(bytes)
}

/// The parameters of `Bearer realm="…",service="…"`.
fn bearer_challenge(header: &str) -> Option<HashMap<String, String>> {
    let (_, mut rest) = header.trim().split_once(' ').filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))?;
    let mut parameters = HashMap::new();
    while let Some((key, tail)) = rest.split_once('=') {
        let (value, tail) = match tail.trim_start().strip_prefix('"') {
            Some(quoted) => quoted.split_once('"')?,
            None => tail.split_once(',').unwrap_or((tail, "")),
        };
        parameters.insert(key.trim_matches([' ', ',']).to_ascii_lowercase(), value.trim().to_owned());
        rest = tail;
    }
    Some(parameters)
}

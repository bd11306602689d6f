//! A request as data, so that it can be sent again.

use bytes::Bytes;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::Method;
use reqwest::header::{HeaderMap, HeaderValue};
use url::Url;

use crate::{Error, ErrorKind};

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// After which failures a request is repeated within its call.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Retry {
    /// Only when no connection was made. For requests that would conflict with their own first attempt.
    OnlyUnsent,
    Transient,
    /// Also after 401 and 403, which a token that is only moments old can get.
    AlsoRefusals,
}

pub(crate) struct Request {
    pub(super) operation: &'static str,
    pub(super) method: Method,
    pub(super) url: Url,
    pub(super) headers: HeaderMap,
    pub(super) body: Bytes,
    pub(super) long_poll: bool,
    /// What a status means here when the reply names no exception that we know.
    pub(super) meanings: &'static [(u16, ErrorKind)],
    retry: Retry,
}

impl Request {
    pub(crate) fn new(operation: &'static str, method: Method, url: Url) -> Self {
        let (headers, body) = (HeaderMap::new(), Bytes::new());
        Self { operation, method, url, headers, body, long_poll: false, meanings: &[], retry: Retry::Transient }
            .header("content-type", HeaderValue::from_static("application/json"))
    }

    pub(crate) fn rest(operation: &'static str, method: Method, url: Url) -> Self {
        Self::new(operation, method, url).header("accept", HeaderValue::from_static("application/vnd.github+json"))
    }

    /// `path` is ours and has no user's text in it; it may end in a slash.
    pub(crate) fn service(operation: &'static str, method: Method, service: &Url, path: &str) -> Self {
        let request = Self::new(operation, method, join(service, &path.split('/').collect::<Vec<_>>()));
        if service.query_pairs().any(|(key, _)| key == "api-version") {
            return request;
        }
        request.query("api-version", "6.0-preview")
    }

    /// Leaves the present query as it is, and writes a space as `%20`, which every server reads alike.
    pub(crate) fn query(mut self, key: &str, value: &str) -> Self {
        let pair = format!("{key}={}", utf8_percent_encode(value, RESERVED));
        let query = match self.url.query() {
            None | Some("") => pair,
            Some(query) => format!("{query}&{pair}"),
        };
        self.url.set_query(Some(&query));
        self
    }

    pub(crate) fn header(mut self, name: &'static str, value: HeaderValue) -> Self {
        self.headers.insert(name, value);
        self
    }

    pub(crate) fn json(self, body: &serde_json::Value) -> Self {
        Self { body: body.to_string().into(), ..self }
    }

    pub(crate) fn retry(self, retry: Retry) -> Self {
        Self { retry, ..self }
    }

    pub(crate) fn meanings(self, meanings: &'static [(u16, ErrorKind)]) -> Self {
        Self { meanings, ..self }
    }

    /// Takes no concurrency slot and gets the longer time-out. The caller's loop is its retry.
    pub(crate) fn long_poll(self) -> Self {
        Self { long_poll: true, retry: Retry::OnlyUnsent, ..self }
    }

    pub(crate) fn into_url(self) -> Url {
        self.url
    }

    pub(super) fn may_repeat_after(&self, error: &Error) -> bool {
        match error.kind {
            ErrorKind::Unavailable | ErrorKind::RateLimited => self.retry != Retry::OnlyUnsent || !error.sent,
            ErrorKind::Unauthorized | ErrorKind::Forbidden => self.retry == Retry::AlsoRefusals,
            _ => false,
        }
    }
}

/// Adds to the path and keeps the query. Resolving a relative URL would lose parts of both.
pub(crate) fn join(base: &Url, segments: &[&str]) -> Url {
    let mut url = base.clone();
    if let Ok(mut path) = url.path_segments_mut() {
        path.pop_if_empty().extend(segments);
    }
    url
}

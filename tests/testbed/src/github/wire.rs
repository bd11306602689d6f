//! Requests and replies as the handlers see them.

use std::collections::BTreeMap;

use axum::{
    body::Body,
    http::{HeaderMap, StatusCode},
    response::Response,
};
use serde_json::{Value, json};

use super::{Settings, op::Target};

pub(super) struct Call {
    pub target: Target,
    /// The scheme and host by which the client reached us.
    pub origin: String,
    pub path: String,
    pub query: BTreeMap<String, String>,
    pub headers: HeaderMap,
    pub body: Value,
}

impl Call {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    pub fn query(&self, name: &str) -> Option<&str> {
        self.query.get(name).map(String::as_str)
    }

    /// The token, if it came under this scheme.
    pub fn token(&self, scheme: &str) -> Option<&str> {
        let (given, token) = self.header("authorization")?.split_once(' ')?;
        given.eq_ignore_ascii_case(scheme).then_some(token)
    }

    /// A text field of the body that is not empty.
    pub fn text(&self, key: &str) -> Option<&str> {
        field(&self.body, key).as_str().filter(|text| !text.is_empty())
    }
}

/// Looks a key up in any case, as the service does.
pub(super) fn field<'a>(object: &'a Value, key: &str) -> &'a Value {
    let found = object.as_object().and_then(|map| map.iter().find(|(name, _)| name.eq_ignore_ascii_case(key)));
    found.map_or(&Value::Null, |(_, value)| value)
}

pub(super) enum Payload {
    None,
    Json(Value),
    Text(String),
}

pub(super) struct Reply {
    pub status: u16,
    pub headers: Vec<(&'static str, String)>,
    pub payload: Payload,
}

/// Both sides are sent; `Err` lets a handler leave early.
pub(super) type Answer = Result<Reply, Reply>;

impl Reply {
    pub fn empty(status: u16) -> Self {
        Self { status, headers: Vec::new(), payload: Payload::None }
    }

    pub fn json(status: u16, body: Value) -> Self {
        Self { payload: Payload::Json(body), ..Self::empty(status) }
    }

    pub fn text(status: u16, body: impl Into<String>) -> Self {
        Self { payload: Payload::Text(body.into()), ..Self::empty(status) }
    }

    pub fn list(values: Vec<Value>) -> Self {
        Self::json(200, json!({"count": values.len(), "value": values}))
    }

    pub fn rest_error(status: u16, message: &str) -> Self {
        Self::json(status, json!({"message": message, "documentation_url": "https://docs.github.com/rest"}))
    }

    pub fn exception(status: u16, name: &str, message: impl Into<String>) -> Self {
        let assembly = if name.starts_with("TaskAgent") {
            "GitHub.DistributedTask.WebApi"
        } else {
            "GitHub.Actions.Runtime.WebApi"
        };
        let body = json!({
            "$id": "1", "innerException": null, "message": message.into(),
            "typeName": format!("{assembly}.{name}, {assembly}"), "typeKey": name, "errorCode": 0, "eventId": 3000,
        });
        Self::json(status, body)
    }

    pub fn header(mut self, name: &'static str, value: impl ToString) -> Self {
        self.headers.push((name, value.to_string()));
        self
    }

    pub fn into_response(self, settings: &Settings) -> Response {
        let status = StatusCode::from_u16(self.status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
        let mut response = Response::builder().status(status);
        for (name, value) in self.headers {
            response = response.header(name, value);
        }
        let (kind, text) = match self.payload {
            Payload::None => return response.body(Body::empty()).unwrap_or_default(),
            Payload::Text(text) => ("text/plain; charset=utf-8", text),
            Payload::Json(mut value) => {
                roughen(&mut value, settings);
                ("application/json; charset=utf-8", value.to_string())
            }
        };
        let text = if settings.bom { format!("\u{feff}{text}") } else { text };
        response.header("content-type", kind).body(text.into()).unwrap_or_default()
    }
}

/// Applies the switches for nulls and unknown fields to every object.
pub(super) fn roughen(value: &mut Value, settings: &Settings) {
    if !settings.nulls && !settings.unknown_fields {
        return;
    }
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| roughen(item, settings)),
        Value::Object(map) => {
            for inner in map.values_mut() {
                if settings.nulls && (inner.as_array().is_some_and(Vec::is_empty) || inner.as_str() == Some("")) {
                    *inner = Value::Null;
                }
                roughen(inner, settings);
            }
            if settings.unknown_fields {
                map.insert("fieldFromTheFuture".into(), json!({"nested": [1, null]}));
            }
        }
        _ => {}
    }
}

pub(super) fn uuid() -> String {
    let hex = format!("{:032x}", fastrand::u128(..));
    format!("{}-{}-4{}-8{}-{}", &hex[..8], &hex[8..12], &hex[13..16], &hex[17..20], &hex[20..])
}

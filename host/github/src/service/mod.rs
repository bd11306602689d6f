//! The scale-set service, on both of its backends.

pub(crate) mod message;
pub(crate) mod runners;
pub(crate) mod scale_sets;
pub(crate) mod session;

use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::http::Reply;
use crate::{ErrorKind, Result};

const SCALE_SETS: &str = "_apis/runtime/runnerscalesets";

#[derive(Deserialize)]
struct List<T> {
    count: Option<usize>,
    value: Option<Vec<T>>,
}

/// The items of a `{count, value}` reply. Any other JSON is an error, so that it is not taken for "none".
fn items<T: DeserializeOwned>(reply: &Reply) -> Result<Vec<T>> {
    let List { count, value } = reply.json()?;
    if count.is_none() && value.is_none() {
        return Err(reply.bad("the reply is not a list"));
    }
    let items = value.unwrap_or_default();
    match count {
        Some(count) if count > items.len() => {
            let detail = format!("the reply counts {count} items but holds {}", items.len());
            Err(reply.bad(detail).with_kind(ErrorKind::Incomplete))
        }
        _ => Ok(items),
    }
}

/// The item of that name, in any case unless one matches exactly. A server may ignore a filter that it does not know.
pub(crate) fn named<T>(mut items: Vec<T>, name: &str, name_of: impl Fn(&T) -> &str) -> Option<T> {
    let exact = items.iter().position(|item| name_of(item) == name);
    let index = exact.or_else(|| items.iter().position(|item| name_of(item).to_lowercase() == name.to_lowercase()))?;
    Some(items.swap_remove(index))
}

/// Turns the errors that mean "there is no such thing" into `None`.
pub(crate) fn optional<T>(result: Result<T>, absent: &[ErrorKind]) -> Result<Option<T>> {
    match result {
        // A failure to authenticate says nothing about the thing that was asked for.
        Err(error) if error.sent && absent.contains(&error.kind) => Ok(None),
        other => other.map(Some),
    }
}

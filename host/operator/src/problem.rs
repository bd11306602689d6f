//! Something that keeps a set from working, worded for a condition.

use pacer_github::ErrorKind;

use crate::cluster::ApiError;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Problem {
    /// One word in CamelCase.
    pub reason: &'static str,
    /// The cause and the remedy. Never a secret.
    pub message: String,
}

impl Problem {
    pub fn new(reason: &'static str, message: impl Into<String>) -> Self {
        Self { reason, message: message.into() }
    }
}

impl From<&pacer_github::Error> for Problem {
    fn from(error: &pacer_github::Error) -> Self {
        let reason = match error.kind() {
            ErrorKind::Unauthorized => "BadCredentials",
            ErrorKind::Unavailable => "GitHubUnavailable",
            kind => kind.as_str(),
        };
        // The log has the request's id. In a status it would make every retry a write.
        let id = error.request_id().map(|id| format!(" (request id {id})")).unwrap_or_default();
        Self::new(reason, error.to_string().replace(&id, ""))
    }
}

impl From<ApiError> for Problem {
    fn from(error: ApiError) -> Self {
        Self::new("KubernetesError", error.message)
    }
}

//! Typed settings.

use serde::de::DeserializeOwned;

use crate::Result;

/// Further checks on settings, for a policy that needs more than serde's. They run once, when the policy is loaded.
pub trait Validate {
    /// An error keeps the policy's last good version in force, and is shown in its status.
    fn validate(&self) -> Result<()>;
}

/// Reads settings as the module will. An error names the key.
pub fn settings<T: DeserializeOwned>(json: &str) -> Result<T> {
    serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_str(json)).map_err(|error| {
        // The position is in JSON that the host made, not in what anyone wrote.
        let message = error.inner().to_string();
        let message = message.rsplit_once(" at line ").map_or(&*message, |(message, _)| message);
        match error.path().iter().next() {
            Some(_) => format!("{}: {message}", error.path()),
            None => message.into(),
        }
    })
}

//! Labels, annotations and the like, which the interface passes as lists.

use crate::Pairs;

/// Treats [`Pairs`] as a map.
pub trait PairsExt {
    fn value(&self, key: &str) -> Option<&str>;
    /// Adds or replaces, and keeps the keys sorted.
    fn set(&mut self, key: impl Into<String>, value: impl Into<String>);
    fn unset(&mut self, key: &str);
}

impl PairsExt for Pairs {
    fn value(&self, key: &str) -> Option<&str> {
        self.iter().rfind(|(own, _)| own == key).map(|(_, value)| value.as_str())
    }

    fn set(&mut self, key: impl Into<String>, value: impl Into<String>) {
        let key = key.into();
        self.unset(&key);
        self.insert(self.partition_point(|(own, _)| *own < key), (key, value.into()));
    }

    fn unset(&mut self, key: &str) {
        self.retain(|(own, _)| own != key);
    }
}

//! The name of a module in a registry.

use std::fmt;
use std::str::FromStr;

/// `registry/repository`, with a tag, a digest or both. Every part is safe to put in a URL.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reference {
    pub(super) registry: String,
    pub(super) repository: String,
    pub(super) tag: Option<String>,
    pub(super) digest: Option<String>,
}

impl Reference {
    /// The host, with its port if one is written.
    pub fn registry(&self) -> &str {
        &self.registry
    }

    /// Whether it has a digest, and so always names the same bytes.
    pub fn is_pinned(&self) -> bool {
        self.digest.is_some()
    }

    pub(super) fn pinned_to(&self, digest: String) -> Self {
        Self { digest: Some(digest), ..self.clone() }
    }

    pub(super) fn version(&self) -> &str {
        self.digest.as_deref().or(self.tag.as_deref()).unwrap_or("latest")
    }
}

pub(super) fn is_digest(text: &str) -> bool {
    let is_hex = |hex: &str| hex.len() == 64 && hex.chars().all(|c| matches!(c, '0'..='9' | 'a'..='f'));
    text.strip_prefix("sha256:").is_some_and(is_hex)
}

fn is_made_of(text: &str, marks: &str) -> bool {
    !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || marks.contains(c))
}

impl FromStr for Reference {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        // The text is not repeated, since people do write passwords into it.
        let wrong = |what: &str| Err(format!("{what}; write it like registry.example/ci/policy:v1, or with @sha256:…"));
        let text = text.trim();
        let text = text.strip_prefix("oci://").unwrap_or(text);
        if text.contains("://") {
            return wrong("a reference has no scheme");
        }
        let Some((registry, rest)) =
            text.split_once('/').filter(|(host, _)| host.contains(['.', ':']) || *host == "localhost")
        else {
            return wrong("the reference names no registry");
        };
        if !is_made_of(registry, ".-:[]") || url::Url::parse(&format!("https://{registry}")).is_err() {
            return wrong("the registry is no host name, or host:port");
        }
        let (rest, digest) = rest.split_once('@').map_or((rest, None), |(rest, digest)| (rest, Some(digest)));
        let (repository, tag) = rest.split_once(':').map_or((rest, None), |(rest, tag)| (rest, Some(tag)));
        let is_part = |part: &str| is_made_of(part, "._-") && !part.starts_with(['.', '-']);
        if !repository.split('/').all(is_part) || repository.contains(|c: char| c.is_ascii_uppercase()) {
            return wrong("a repository has only lower-case letters, digits, '.', '_', '-' and '/'");
        }
        if tag.is_some_and(|tag| !is_part(tag) || tag.len() > 128) {
            return wrong("a tag has up to 128 letters, digits, '.', '_' and '-'");
        }
        if digest.is_some_and(|digest| !is_digest(digest)) {
            return wrong("a digest is sha256: and 64 lower-case hex digits");
        }
        let (tag, digest) = (tag.map(Into::into), digest.map(Into::into));
        Ok(Self { registry: registry.to_ascii_lowercase(), repository: repository.into(), tag, digest })
    }
}

impl fmt::Display for Reference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.registry, self.repository)?;
        self.tag.iter().try_for_each(|tag| write!(f, ":{tag}"))?;
        self.digest.iter().try_for_each(|digest| write!(f, "@{digest}"))
    }
}

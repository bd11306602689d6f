//! Where runners are registered, and which jobs they may take.

use serde::{Deserialize, Serialize};

/// The organization, repository and enterprise that exist from the start.
pub const ORGANIZATION: &str = "acme";
pub const REPOSITORY: &str = "acme/app";
pub const ENTERPRISE: &str = "acme-corp";

/// Names are held in lower case, since GitHub ignores case.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Scope {
    Repository(String),
    Organization(String),
    Enterprise(String),
}

impl Default for Scope {
    fn default() -> Self {
        Self::organization(ORGANIZATION)
    }
}

impl Scope {
    /// Takes `owner/name`.
    pub fn repository(full_name: &str) -> Self {
        Self::Repository(full_name.to_lowercase())
    }

    pub fn organization(name: &str) -> Self {
        Self::Organization(name.to_lowercase())
    }

    pub fn enterprise(name: &str) -> Self {
        Self::Enterprise(name.to_lowercase())
    }

    /// Reads the path of a config URL.
    pub fn from_path(path: &str) -> Option<Self> {
        match path.trim_matches('/').split('/').collect::<Vec<_>>()[..] {
            [""] => None,
            [name] => Some(Self::organization(name)),
            [keyword, name] if keyword.eq_ignore_ascii_case("enterprises") => Some(Self::enterprise(name)),
            [owner, name] => Some(Self::repository(&format!("{owner}/{name}"))),
            _ => None,
        }
    }

    pub fn path(&self) -> String {
        match self {
            Self::Repository(name) | Self::Organization(name) => name.clone(),
            Self::Enterprise(name) => format!("enterprises/{name}"),
        }
    }

    /// Every organization belongs to every enterprise.
    pub(super) fn covers(&self, repository: &str) -> bool {
        match self {
            Self::Repository(name) => name == repository,
            Self::Organization(name) => repository.split('/').next() == Some(name),
            Self::Enterprise(_) => true,
        }
    }
}

/// What a job asks for. Jobs are queued by route, so that matching costs the number of routes and not of jobs.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Route {
    pub repository: String,
    pub labels: Vec<String>,
}

/// What a scale set or a group of like runners offers.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Offer {
    pub scope: Scope,
    pub labels: Vec<String>,
}

impl Offer {
    pub fn serves(&self, route: &Route) -> bool {
        let has = |wanted: &String| self.labels.iter().any(|label| label.eq_ignore_ascii_case(wanted));
        self.scope.covers(&route.repository) && route.labels.iter().all(has)
    }
}

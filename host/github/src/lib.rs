//! Client for GitHub's scale-set service and REST API.

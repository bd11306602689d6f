//! Policy manifests, their sources and the decision log.

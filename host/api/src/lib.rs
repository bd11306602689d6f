//! The custom resource types, from which crds/ is generated.

mod directory;
mod fixture;
mod judge;
mod log;
mod manifest;
mod oci;
mod options;
mod registry;

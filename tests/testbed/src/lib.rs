//! A real control plane, simulated nodes and a simulated GitHub.

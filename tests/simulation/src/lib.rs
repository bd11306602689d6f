//! A seeded simulation of a fleet on a virtual clock.

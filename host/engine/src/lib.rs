//! Loads, checks, chains and calls policy modules.

//! The offline policy commands.

//! Watches, listeners and the carrying out of effects.

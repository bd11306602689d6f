//! Facts, verdicts, guardrails and the rules from observed state to effects.

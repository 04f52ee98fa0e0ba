//! Replays and verifies Reprise traces.

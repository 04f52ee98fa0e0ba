//! The limits of the replayer, the debugger, `diff` and recovery.

//! The rule language of the Cyber Grand Challenge's network appliance.
#![forbid(unsafe_code)]

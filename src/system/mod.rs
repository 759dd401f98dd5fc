//! Gives the other layers HTTP clients, confinement and randomness.

pub mod confine;
pub mod http;
pub mod random;

//! Gives the other layers HTTP clients, pipes and randomness.

pub mod confine;
pub mod http;
pub mod pipe;
pub mod random;

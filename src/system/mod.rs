//! Gives the other layers HTTP clients, pipes and randomness.

pub mod http;
pub mod pipe;
pub mod random;

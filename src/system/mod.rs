//! What several layers need from the machine.

pub mod http;
pub mod pipe;
pub mod random;

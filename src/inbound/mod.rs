//! Takes requests from agents, from people at a terminal or in a browser, and from providers.

pub mod cli;
pub mod console;
pub mod http;
pub mod mcp;
pub mod reload;
pub mod wire;

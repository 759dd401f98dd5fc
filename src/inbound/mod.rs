//! Those who ask: agents, people at a terminal or in a browser, and providers that call back.

pub mod cli;
pub mod console;
pub mod http;
pub mod mcp;
pub mod reload;
pub mod wire;

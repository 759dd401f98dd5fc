//! Calls out to MCP servers, to providers' APIs, and to the channels that reach people.

pub mod channels;
pub mod providers;
pub mod upstream;

//! Those who are asked: MCP servers, providers' APIs, and the channels that reach people.

pub mod channels;
pub mod providers;
pub mod upstream;

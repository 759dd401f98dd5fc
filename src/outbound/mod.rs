//! Calls out to MCP servers, to providers' APIs, and to the channels that reach people.

pub mod built_in;
pub mod channels;
pub mod chat;
pub mod discord;
pub mod endpoint;
pub mod lithic;
pub mod mcp;
pub mod oidc;
pub mod paypal;
pub mod plans;
pub mod rest;
pub mod sender;
pub mod slack;
pub mod stripe;
pub mod webhook;

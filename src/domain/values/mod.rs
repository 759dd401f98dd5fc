//! The plain values that everything else is made of: money, time, text and JSON.

pub mod calendar;
pub mod digest;
pub mod json;
pub mod money;
pub mod parse;
pub mod problem;
pub mod share;
pub mod text;
pub mod webhook_signature;

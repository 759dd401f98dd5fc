// The crate exports no library, so each target compiles the pure core in.
#[allow(dead_code, unused_imports)]
#[path = "../src/audit/mod.rs"]
mod audit;
#[allow(dead_code, unused_imports)]
#[path = "../src/call.rs"]
mod call;
#[allow(dead_code, unused_imports)]
#[path = "../src/code.rs"]
mod code;
#[allow(dead_code, unused_imports)]
#[path = "../src/facts.rs"]
mod facts;
#[allow(dead_code, unused_imports)]
#[path = "../src/intent/mod.rs"]
mod intent;
#[allow(dead_code, unused_imports)]
#[path = "../src/json.rs"]
mod json;
#[allow(dead_code, unused_imports)]
#[path = "../src/money.rs"]
mod money;
#[allow(dead_code, unused_imports)]
#[path = "../src/policy/mod.rs"]
mod policy;
#[allow(dead_code, unused_imports)]
#[path = "../src/problem.rs"]
mod problem;
#[allow(dead_code, unused_imports)]
#[path = "../src/profile/mod.rs"]
mod profile;
#[allow(dead_code, unused_imports)]
#[path = "../src/spending.rs"]
mod spending;
#[allow(dead_code, unused_imports)]
#[path = "../src/text.rs"]
mod text;
#[allow(dead_code, unused_imports)]
#[path = "../src/vendor.rs"]
mod vendor;
#[allow(dead_code, unused_imports)]
#[path = "../src/written/mod.rs"]
mod written;

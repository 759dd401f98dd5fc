//! The operating system's randomness. The core never calls this: it is handed the values.

pub fn bytes<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).expect("the operating system has a source of randomness");
    bytes
}

/// 128 bits as hex, for salts and internal ids.
pub fn token() -> String {
    hex::encode(bytes::<16>())
}

//! The operating system's randomness. The core never calls this: it is handed the values.

pub fn bytes<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    #[cfg(not(test))]
    getrandom::fill(&mut bytes).expect("the operating system has a source of randomness");
    // The simulation seeds this generator, so that its stories can be told again.
    #[cfg(test)]
    fastrand::fill(&mut bytes);
    bytes
}

/// 128 bits as hex, for salts and internal ids.
pub fn token() -> String {
    hex::encode(bytes::<16>())
}

//! Draws on the operating system's randomness. The core never calls this: it is handed values.

pub fn bytes<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    #[cfg(not(test))]
    getrandom::fill(&mut bytes).expect("the operating system has a source of randomness");
    // The simulation seeds this generator, so that a run can be repeated.
    #[cfg(test)]
    fastrand::fill(&mut bytes);
    bytes
}

/// Returns 128 random bits as hex, for salts and internal ids.
pub fn token() -> String {
    hex::encode(bytes::<16>())
}

//! Randomness from the operating system.

/// Unguessable, in lower-case hexadecimal.
pub fn random_hex(digits: usize) -> String {
    let mut bytes = [0; 32];
    getrandom::fill(&mut bytes).expect("the operating system has randomness");
    blake3::Hash::from_bytes(bytes).to_hex()[..digits].to_owned()
}

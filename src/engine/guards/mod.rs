//! The reasons not to send a call: one file for each.

use super::guard::Guard;

/// Each guard has the file of its name, with its `GUARD`.
macro_rules! guards {
    ($($name:ident,)*) => {
        $(pub mod $name;)*

        pub const GUARDS: &[Guard] = &[$($name::GUARD,)*];
    };
}

// Of those that refuse a call at one stage, the first gives the answer.
guards! {
    hidden,
    write_back,
    copied_guidance,
    read_only,
    residue,
    encoded,
}

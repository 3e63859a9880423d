//! A string's spelling, 64 bytes at a time, with the widest instructions that the processor has. JSON within a string has
//! an escape every few bytes, so stopping at each would take most of a call's time.
//!
//! All of this is inlined into its caller, which is compiled once for each instruction set.

use fearless_simd::prelude::*;
use fearless_simd::{mask8x16, u8x16, u8x64};

pub const BLOCK: usize = 64;

/// One bit a byte.
pub struct Marks {
    pub quotes: u64,
    pub slashes: u64,
    pub controls: u64,
}

impl Marks {
    #[inline(always)]
    pub fn of<S: Simd>(simd: S, block: &[u8; BLOCK]) -> Self {
        let block = u8x64::from_slice(simd, block);
        Self {
            quotes: block.simd_eq(b'"').to_bitmask(),
            slashes: block.simd_eq(b'\\').to_bitmask(),
            controls: block.simd_lt(0x20).to_bitmask(),
        }
    }
}

/// Where the first quote, backslash or control character stands; past the end if there is none.
#[inline(always)]
pub fn first_special<S: Simd>(simd: S, lane: &[u8; 16]) -> usize {
    let lane = u8x16::from_slice(simd, lane);
    (lane.simd_eq(b'"') | lane.simd_eq(b'\\') | lane.simd_lt(0x20)).to_bitmask().trailing_zeros() as usize
}

/// The backslashes that begin an escape, given those that are not escaped from before the block.
#[inline(always)]
pub fn escaping(slashes: u64) -> u64 {
    const EVEN: u64 = 0x5555_5555_5555_5555;
    let starts = slashes & !(slashes << 1);
    // Adding a run's first bit clears the run, which picks out the runs that start on an even bit. In those the even
    // backslashes escape; in the others, the odd ones.
    let even_runs = slashes & !slashes.wrapping_add(starts & EVEN);
    (even_runs & EVEN) | (slashes & !even_runs & !EVEN)
}

/// The start of a checked spelling, as far as its only escapes are of quotes and backslashes, and at most a block.
pub struct Stretch {
    block: [u8; BLOCK],
    /// The bytes that stand for themselves.
    kept: u64,
    /// Its length. It is 0 if the spelling opens with another escape.
    pub spelled: usize,
}

impl Stretch {
    #[inline(always)]
    pub fn of<S: Simd>(simd: S, spelling: &[u8]) -> Self {
        let block = spelling.first_chunk().copied().unwrap_or_else(|| {
            let mut padded = [0; BLOCK];
            padded[..spelling.len()].copy_from_slice(spelling);
            padded
        });
        let marks = Marks::of(simd, &block);
        let escaping = escaping(marks.slashes);
        let others = escaping & !((marks.quotes | marks.slashes) >> 1);
        let spelled = (others.trailing_zeros() as usize).min(spelling.len());
        Self { block, kept: !escaping & !u64::MAX.unbounded_shl(spelled as u32), spelled }
    }

    /// The length of its text.
    #[inline(always)]
    pub fn read(&self) -> usize {
        self.kept.count_ones() as usize
    }

    /// Writes its text, and rubbish after that.
    #[inline(always)]
    pub fn write<S: Simd>(&self, simd: S, out: &mut [u8]) {
        let mut written = 0;
        for (index, lane) in self.block.as_chunks::<16>().0.iter().enumerate() {
            let kept = (self.kept >> (16 * index)) & 0xffff;
            let text = simd.compress_u8x16(u8x16::from_slice(simd, lane), mask8x16::from_bitmask(simd, kept));
            text.store_slice(&mut out[written..written + 16]);
            written += kept.count_ones() as usize;
        }
    }
}

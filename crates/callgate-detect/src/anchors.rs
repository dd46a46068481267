//! Skips, 64 bytes at a time, to the places at which a hit or a structure can be recognised. Prose has almost none.

use wide::i8x16;

const BLOCK: usize = 64;
/// No token format is shorter than this.
pub const LONG_WORD: usize = 16;

#[derive(Clone, Copy)]
pub enum Anchor {
    /// Punctuation that matters, or the first digit of what may be a long number.
    Sign(usize),
    /// The byte with which an unbroken run of ASCII reaches [`LONG_WORD`] bytes.
    LongWord(usize),
}

pub struct Anchors<'a> {
    bytes: &'a [u8],
    /// The end of the block that the masks describe, with one bit for each byte.
    end: usize,
    signs: u64,
    long_words: u64,
    words: u64,
}

impl<'a> Anchors<'a> {
    pub fn of(text: &'a str) -> Self {
        Self { bytes: text.as_bytes(), end: 0, signs: 0, long_words: 0, words: 0 }
    }

    /// The next anchor at or after `from` that has not been returned yet.
    #[inline]
    pub fn next(&mut self, from: usize) -> Option<Anchor> {
        if from > self.end {
            *self = Self { bytes: self.bytes, end: from, signs: 0, long_words: 0, words: 0 };
        }
        loop {
            if self.signs | self.long_words == 0 {
                self.advance()?;
            }
            let place = (self.signs | self.long_words).trailing_zeros();
            let (bit, index) = (1 << place, self.end - BLOCK + place as usize);
            let anchor = if self.long_words & bit == 0 {
                self.signs ^= bit;
                Anchor::Sign(index)
            } else {
                self.long_words ^= bit;
                Anchor::LongWord(index)
            };
            if index >= from {
                return Some(anchor);
            }
        }
    }

    /// Moves to the next block that has an anchor.
    fn advance(&mut self) -> Option<()> {
        let (mut end, mut before) = (self.end, self.words);
        let mut padded;
        loop {
            let rest = self.bytes.get(end..).filter(|rest| !rest.is_empty())?;
            let block = match rest.first_chunk() {
                Some(block) => block,
                None => {
                    padded = [b' '; BLOCK + 1];
                    padded.get_mut(..rest.len())?.copy_from_slice(rest);
                    &padded
                }
            };
            let (signs, words) = classify(block);
            let long_words = long_words(before, words);
            (end, before) = (end + BLOCK, words);
            if signs | long_words != 0 {
                *self = Self { bytes: self.bytes, end, signs, long_words, words };
                return Some(());
            }
        }
    }
}

/// Whether `text` is too short and too plain to have an anchor, as most keys are.
pub fn is_trivial(text: &str) -> bool {
    text.len() < LONG_WORD && text.bytes().all(|byte| byte.is_ascii_alphabetic() || matches!(byte, b'_' | b' ' | b'.'))
}

/// The masks of signs and of bytes that can be part of a token. The extra byte is the first of the next block.
#[inline(always)]
fn classify(block: &[u8; BLOCK + 1]) -> (u64, u64) {
    let (mut signs, mut digits, mut words, mut all) = (0, 0, 0, splat(0));
    for offset in [0, 16, 32, 48] {
        let (this, next) = (load(block, offset), load(block, offset + 1));
        let is = |byte| this.simd_eq(splat(byte));
        let brackets = within(this | splat(0x20), b'{', b'|');
        let delimiter = (is(b',') | is(b';')) & next.simd_gt(splat(b' '));
        let dashes = is(b'-') & this.simd_eq(next);
        signs |= mask(is(b':') | is(b'=') | is(b'@') | is(b'\t') | brackets | delimiter | dashes) << offset;
        digits |= mask(within(this, b'0', b'9')) << offset;
        words |= mask(this.simd_gt(splat(b','))) << offset;
        all |= this;
    }
    if mask(all) != 0 {
        signs |= other_digits(block);
    }
    // Every number of interest has another digit four to eight bytes on. Past the block, assume that it does.
    let ahead = digits >> 4 | digits >> 5 | digits >> 6 | digits >> 7 | digits >> 8 | !0 << (BLOCK - 8);
    (signs | digits & !(digits << 1) & ahead, words)
}

/// The first bytes of Arabic, Persian and full-width digits.
#[inline(always)]
fn other_digits(block: &[u8; BLOCK + 1]) -> u64 {
    [0, 16, 32, 48].into_iter().fold(0, |found, offset| {
        let (this, next) = (load(block, offset), load(block, offset + 1));
        let pair = |lead, low, high| this.simd_eq(splat(lead)) & within(next, low, high);
        found | mask(pair(0xd9, 0xa0, 0xa9) | pair(0xdb, 0xb0, 0xb9) | pair(0xef, 0xbc, 0xbc)) << offset
    })
}

#[inline(always)]
fn long_words(before: u64, words: u64) -> u64 {
    let runs = |mask: u64| [1, 2, 4, 8].into_iter().fold(mask, |run, shift| run & run << shift);
    let first = |run: u64| run & !(run << 1);
    // The first 16 places depend on the block before, so they are taken from a window that straddles both.
    first(runs(words)) & !0xffff | first(runs(before >> 48 | words << 16)) >> 16 & 0xffff
}

#[inline(always)]
fn load(block: &[u8], offset: usize) -> i8x16 {
    let lanes = block.get(offset..).and_then(<[u8]>::first_chunk::<16>).copied().unwrap_or_default();
    wide::bytemuck::cast(lanes)
}

#[inline(always)]
fn splat(byte: u8) -> i8x16 {
    i8x16::splat(byte.cast_signed())
}

/// Comparisons are signed, so the range is first moved to the top of the signed bytes.
#[inline(always)]
fn within(lanes: i8x16, low: u8, high: u8) -> i8x16 {
    (lanes + splat(0x7f_u8.wrapping_sub(high))).simd_gt(splat(0x7e - (high - low)))
}

#[inline(always)]
fn mask(lanes: i8x16) -> u64 {
    u64::from(lanes.to_bitmask())
}

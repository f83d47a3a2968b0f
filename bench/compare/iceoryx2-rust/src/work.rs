//! The work of bench/work.go.

/// A stamp's low byte says whether the whole payload carries it.
const TOUCHED: u64 = 0x80;

pub fn stamp(calls: u64, touched: bool) -> u64 {
    if touched { TOUCHED | (calls * 2 % TOUCHED) } else { calls << 8 }
}

pub fn stamp_of(payload: &[u8]) -> u64 {
    let first = u64::from_le_bytes(*payload.first_chunk().expect("a whole word"));
    if first & TOUCHED == 0 { first } else { first & 0xff }
}

pub fn write(payload: &mut [u8], stamp: u64) {
    if stamp & TOUCHED == 0 {
        let last = payload.len() - 8;
        payload[..8].copy_from_slice(&stamp.to_le_bytes());
        payload[last..].copy_from_slice(&stamp.to_le_bytes());
    } else {
        payload.fill(stamp as u8);
    }
}

pub fn check(payload: &[u8], stamp: u64) {
    let right = if stamp & TOUCHED == 0 {
        payload.starts_with(&stamp.to_le_bytes()) && payload.ends_with(&stamp.to_le_bytes())
    } else {
        payload.iter().fold(0, |wrong, byte| wrong | (byte ^ stamp as u8)) == 0 // vectorised
    };
    assert!(right, "a payload arrived with the wrong bytes");
}

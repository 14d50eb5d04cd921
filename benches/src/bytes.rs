//! Races of the alphabet match and the case-blind comparisons against the C library.

use std::ffi::CString;
use std::hint::black_box;

use throughline_parser::{Alphabet, eq_ignore_case, eq_lowercase};

use crate::{Race, Runner, peers};

const LENGTHS: [usize; 9] = [1, 3, 10, 19, 28, 107, 178, 1023, 1500];
const URI: &[u8] =
    b"/abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-._~!$&'()*+,;=%:@?";
/// glibc has a vector path only for sets of up to 16 bytes, so this is its best case.
const HEX: &[u8] = b"0123456789abcdef";

pub(crate) fn races() -> Vec<Race> {
    let mut races = Vec::new();
    races.extend(LENGTHS.map(|len| alphabet_race("alphabet-uri", URI, len)));
    races.extend(LENGTHS.map(|len| alphabet_race("alphabet-hex", HEX, len)));
    races.extend(LENGTHS.map(|len| case_race("eq_lowercase", eq_lowercase, len)));
    races.extend(LENGTHS.map(|len| case_race("eq_ignore_case", eq_ignore_case, len)));
    races
}

fn alphabet_race(kind: &str, members: &[u8], len: usize) -> Race {
    let (alphabet, input) = (Alphabet::of(members), text(members, len));
    let (c_members, c_input) = (c_string(members), c_string(&input));
    let runners = vec![
        Runner::new("throughline", move || {
            black_box(&alphabet).prefix_len(black_box(&input)) == len
        }),
        Runner::new("strspn", move || {
            peers::strspn(black_box(&c_input), black_box(&c_members)) == len
        }),
    ];
    Race { name: format!("{kind}/{len}"), items: 1, runners }
}

fn case_race(kind: &str, equal: impl Fn(&[u8], &[u8]) -> bool + 'static, len: usize) -> Race {
    let mixed = text(URI, len);
    let lower = mixed.to_ascii_lowercase();
    let (c_mixed, c_lower) = (c_string(&mixed), c_string(&lower));
    let runners = vec![
        Runner::new("throughline", move || equal(black_box(&mixed), black_box(&lower))),
        Runner::new("strncasecmp", move || {
            peers::strncasecmp(black_box(&c_mixed), black_box(&c_lower), len)
        }),
    ];
    Race { name: format!("{kind}/{len}"), items: 1, runners }
}

fn text(members: &[u8], len: usize) -> Vec<u8> {
    members.iter().copied().cycle().step_by(7).take(len).collect()
}

fn c_string(bytes: &[u8]) -> CString {
    CString::new(bytes).expect("no NUL")
}

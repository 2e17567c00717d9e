//! Numbers as Linux accepts them in a sysctl: decimal, octal after `0`, or hexadecimal after `0x`.

use crate::{Errno, Result};

/// Linux refuses a number written with more characters than this.
const LONGEST: usize = 20;

pub fn skip_spaces(text: &[u8]) -> &[u8] {
    let spaces = text.iter().take_while(|byte| matches!(byte, b' ' | b'\t'..=b'\r' | 0xa0)).count();
    &text[spaces..]
}

/// The number that `text` starts with, whether it has a minus sign, and what follows it.
pub fn number(text: &[u8]) -> Result<(u64, bool, &[u8])> {
    let unsigned = text.strip_prefix(b"-").unwrap_or(text);
    let (radix, digits) = match unsigned {
        [b'0', b'x' | b'X', next, ..] if next.is_ascii_hexdigit() => (16, &unsigned[2..]),
        [b'0', ..] => (8, unsigned),
        _ => (10, unsigned),
    };
    let (digits, rest) = digits
        .split_at(digits.iter().take_while(|&&byte| char::from(byte).is_digit(radix)).count());
    let is_delimited = matches!(rest.first(), None | Some(b' ' | b'\t' | b'\n'));
    let value = core::str::from_utf8(digits)
        .ok()
        .and_then(|digits| u64::from_str_radix(digits, radix).ok());
    let value = value.filter(|_| is_delimited && text.len() - rest.len() <= LONGEST);
    Ok((value.ok_or(Errno::INVAL)?, unsigned.len() < text.len(), rest))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_radix_is_read_up_to_its_delimiter() {
        assert_eq!(number(b"12 7"), Ok((12, false, &b" 7"[..])));
        assert_eq!(number(b"012\n"), Ok((10, false, &b"\n"[..])));
        assert_eq!(number(b"-0x1F"), Ok((31, true, &b""[..])));
    }

    #[test]
    fn malformed_and_overlong_numbers_are_refused() {
        for text in [
            "",
            "-",
            "+1",
            "08",
            "0x",
            "1k",
            "1\r\n",
            "18446744073709551616",
            "000000000000000000001",
        ] {
            assert_eq!(number(text.as_bytes()), Err(Errno::INVAL), "{text:?}");
        }
    }
}

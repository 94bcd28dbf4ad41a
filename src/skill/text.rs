//! Bytes to text, for every file that people write by hand.

use encoding_rs::{Encoding, UTF_8};

use super::Fault;

/// Decodes UTF-8, or UTF-16 that has a byte-order mark, to text with LF line ends.
pub(crate) fn decode(bytes: &[u8]) -> Result<String, Fault> {
    let (encoding, mark) = Encoding::for_bom(bytes).unwrap_or((UTF_8, 0));
    let (text, damaged) = encoding.decode_without_bom_handling(&bytes[mark..]);
    let text = with_lf(&text);
    // A NUL is valid UTF-8, but here it means UTF-16 without its mark, or a binary file.
    match text.find(|c| c == '\0' || (damaged && c == char::REPLACEMENT_CHARACTER)) {
        Some(at) => Err(Fault::unreadable("this is not UTF-8 text; save the file as UTF-8").at(line_at(&text, at))),
        None => Ok(text),
    }
}

pub(crate) fn with_lf(text: &str) -> String {
    if text.contains('\r') { text.replace("\r\n", "\n").replace('\r', "\n") } else { text.to_owned() }
}

/// The line, counted from 1, that holds the byte at `offset`.
pub(super) fn line_at(text: &str, offset: usize) -> u32 {
    1 + text.bytes().take(offset).filter(|&byte| byte == b'\n').count() as u32
}

/// Drops the blank lines around a text, and keeps the indent of its first line.
pub(super) fn without_blank_ends(text: &str) -> &str {
    let first = text.len() - text.trim_start().len();
    let last = text.trim_end().len();
    if last == 0 {
        return "";
    }
    let start = text[..first].rfind('\n').map_or(0, |newline| newline + 1);
    let end = text[last..].find('\n').map_or(text.len(), |newline| last + newline);
    &text[start..end]
}

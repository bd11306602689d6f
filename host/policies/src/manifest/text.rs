//! Reads files within a size limit, and text in the encodings that editors save.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use super::Error;

/// The most that a manifest or a file of test cases may hold.
pub const MAX_TEXT_BYTES: usize = 1 << 20;

/// Never holds more than `limit` bytes in memory, whatever the file is.
pub fn read_bytes(path: &Path, limit: usize) -> Result<Vec<u8>, Error> {
    let unreadable = |cause| Error::Unreadable { path: path.into(), cause };
    let mut bytes = Vec::new();
    let file = File::open(path).map_err(unreadable)?;
    file.take((limit as u64).saturating_add(1)).read_to_end(&mut bytes).map_err(unreadable)?;
    if bytes.len() > limit { Err(Error::TooLarge { path: path.into(), limit }) } else { Ok(bytes) }
}

/// Reads up to [`MAX_TEXT_BYTES`] and [decodes](decode) them.
pub fn read_text(path: &Path) -> Result<String, Error> {
    decode(&read_bytes(path, MAX_TEXT_BYTES)?).map_err(|cause| Error::invalid(path, cause))
}

/// Decodes UTF-8 or UTF-16, with or without a byte order mark, and turns every line ending into `\n`.
pub fn decode(bytes: &[u8]) -> Result<String, String> {
    let text = match bytes {
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes)?,
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes)?,
        [0, b'a', b's', b'm', ..] => return Err("this is WebAssembly, not text; give it the ending .wasm".into()),
        [1..0x80, 0, ..] => utf16(bytes, u16::from_le_bytes)?,
        [0, 1..0x80, ..] => utf16(bytes, u16::from_be_bytes)?,
        _ => String::from_utf8(bytes.to_vec()).map_err(|error| {
            let line = 1 + bytes[..error.utf8_error().valid_up_to()].iter().filter(|byte| **byte == b'\n').count();
            format!("line {line} is not UTF-8; save the file as UTF-8")
        })?,
    };
    if text.contains('\0') {
        return Err("this is binary data, not text; save the file as UTF-8".into());
    }
    // Files that were joined with `cat` have a mark at the start of each part.
    Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n").replace("\n\u{feff}", "\n"))
}

fn utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> Result<String, String> {
    let (pairs, rest) = bytes.as_chunks();
    let text = char::decode_utf16(pairs.iter().copied().map(unit)).collect::<Result<String, _>>().ok();
    text.filter(|_| rest.is_empty()).ok_or_else(|| "the text is broken UTF-16; save the file as UTF-8".into())
}

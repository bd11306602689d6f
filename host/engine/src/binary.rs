//! Tells the usual accidents apart before the compiler sees a file.

use crate::LoadError;

const MAGIC: &[u8] = b"\0asm";
const CORE_VERSION: &[u8] = &[1, 0, 0, 0];
/// Wasmtime's precompiled form is an ELF file on every platform.
const ELF: &[u8] = b"\x7fELF";

pub(crate) fn check(bytes: &[u8], limit: usize) -> Result<(), LoadError> {
    let size = bytes.len();
    if size == 0 {
        return Err(LoadError::Empty);
    }
    if size > limit {
        return Err(LoadError::TooLarge { size, limit });
    }
    if bytes.starts_with(ELF) {
        return Err(LoadError::Precompiled);
    }
    if !bytes.starts_with(MAGIC) && !MAGIC.starts_with(bytes) {
        return Err(LoadError::NotWasm);
    }
    let (header, mut sections) = bytes.split_at_checked(8).ok_or(LoadError::Truncated { size })?;
    if header.ends_with(CORE_VERSION) {
        return Err(LoadError::CoreModule);
    }
    while !sections.is_empty() {
        sections = after_section(sections).ok_or(LoadError::Truncated { size })?;
    }
    Ok(())
}

/// A section is one byte of id, its length in LEB128, and its content.
fn after_section(bytes: &[u8]) -> Option<&[u8]> {
    let mut length = 0u64;
    for (index, byte) in bytes.iter().skip(1).take(5).enumerate() {
        length |= u64::from(byte & 0x7f) << (7 * index);
        if byte & 0x80 == 0 {
            return bytes[index + 2..].get(usize::try_from(length).ok()?..);
        }
    }
    None
}

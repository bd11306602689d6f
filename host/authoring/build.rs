//! Lists the files that `pacer policy new` copies, so that an installed binary needs no checkout.

use std::path::Path;
use std::{env, fs, io};

fn main() -> io::Result<()> {
    let root = Path::new(&env::var_os("CARGO_MANIFEST_DIR").expect("set by cargo")).join("../..");
    let mut files = Vec::new();
    for path in ["wit", "plugins/sdk/Cargo.toml", "plugins/sdk/src"] {
        println!("cargo::rerun-if-changed=../../{path}");
        collect(&root, path, &mut files)?;
    }
    files.sort();
    let entry =
        |path| format!("({path:?}, include_str!(concat!(env!(\"CARGO_MANIFEST_DIR\"), \"/../../\", {path:?}))),");
    let list = format!("&[{}]", files.iter().map(entry).collect::<String>());
    fs::write(Path::new(&env::var_os("OUT_DIR").expect("set by cargo")).join("files.rs"), list)
}

fn collect(root: &Path, path: &str, files: &mut Vec<String>) -> io::Result<()> {
    if root.join(path).is_dir() {
        for entry in fs::read_dir(root.join(path))? {
            collect(root, &format!("{path}/{}", entry?.file_name().to_string_lossy()), files)?;
        }
    } else if [".rs", ".toml", ".wit"].iter().any(|ending| path.ends_with(ending)) {
        files.push(path.into());
    }
    Ok(())
}

//! `pack CORE.wasm COMPONENT.wasm`

use anyhow::{Context, Result, bail};
use wit_component::ComponentEncoder;

fn main() -> Result<()> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let [from, to] = arguments.as_slice() else { bail!("usage: pack CORE.wasm COMPONENT.wasm") };
    let module = std::fs::read(from).with_context(|| format!("cannot read {from}"))?;
    let component = ComponentEncoder::default()
        .validate(true)
        .module(&module)
        .and_then(|mut encoder| encoder.encode())
        .with_context(|| format!("cannot make a component of {from}"))?;
    std::fs::write(to, component).with_context(|| format!("cannot write {to}"))
}

//! The Rust for the trace's schema. It is committed, so that installing needs no `capnp` program.

use std::fs;

use anyhow::{Context, Result, ensure};

use crate::workspace;

const GENERATED: &str = "schema/src/generated/trace_capnp.rs";

pub fn write() -> Result<()> {
    let path = workspace().join(GENERATED);
    let code = generate()?;
    fs::create_dir_all(path.with_file_name(""))?;
    fs::write(&path, code).with_context(|| format!("cannot write {GENERATED}"))
}

pub fn check() -> Result<()> {
    let committed = fs::read_to_string(workspace().join(GENERATED)).unwrap_or_default();
    ensure!(
        committed == generate()?,
        "{GENERATED} is out of date; run `cargo xtask codegen`"
    );
    Ok(())
}

fn generate() -> Result<String> {
    let schema = workspace().join("schema");
    let output = tempfile::tempdir()?;
    capnpc::CompilerCommand::new()
        .src_prefix(&schema)
        .file(schema.join("trace.capnp"))
        .default_parent_module(vec!["generated".into()])
        .output_path(output.path())
        .run()
        .context("cannot compile schema/trace.capnp, which takes Debian's capnproto package")?;
    let code = fs::read_to_string(output.path().join("trace_capnp.rs"))?;
    // The header names the version of this machine's `capnp`.
    Ok(code
        .split_inclusive('\n')
        .filter(|line| !line.starts_with("// capnp binary version"))
        .collect())
}

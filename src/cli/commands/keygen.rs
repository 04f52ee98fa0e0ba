//! `reprise keygen`

use std::fs::Permissions;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;

use anyhow::Result;
use reprise_evidence::PrivateKey;
use schemars::JsonSchema;
use serde::Serialize;

use crate::cli::print;
use crate::output::{Inputs, Output};
use crate::status::Status;

#[derive(clap::Args)]
#[command(after_help = "The private key goes to FILE, and the public one to FILE.pub.")]
pub struct Args {
    #[command(flatten)]
    private: Output,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

/// A new pair of keys.
#[derive(Serialize, JsonSchema)]
pub struct KeyPair {
    /// The path of the private key.
    private: String,
    /// The path of the public key.
    public: String,
    /// The public key itself.
    key: String,
}

pub fn run(Args { private, json }: Args) -> Result<Status> {
    let public = Output {
        path: private.path.with_added_extension("pub"),
        ..private
    };
    private.check(&Inputs::default())?;
    public.check(&Inputs::default())?;
    let key = PrivateKey::generate()?;
    // The private key is its owner's alone even where files are shared with a group.
    for ((output, mode), pem) in [(&private, 0o600), (&public, 0o644)]
        .into_iter()
        .zip(key.to_pem())
    {
        output.write(|mut file| {
            if !output.is_stream() {
                // Some file systems have no modes.
                let _ = file.set_permissions(Permissions::from_mode(mode));
            }
            anyhow::Ok(file.write_all(pem.as_bytes())?)
        })?;
    }
    let private = private.path.display().to_string();
    let public = public.path.display().to_string();
    let key = key.public().to_string();
    if json {
        print::json(&KeyPair {
            private,
            public,
            key,
        });
    } else {
        print::table(&[
            (
                "private",
                format!("{private}  (keep it to yourself, for `pack --sign`)"),
            ),
            (
                "public",
                format!("{public}  (hand it out, for `verify --key`)"),
            ),
            ("key", key),
        ]);
    }
    Ok(Status::SUCCESS)
}

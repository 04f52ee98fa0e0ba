//! `reprise verify`

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use reprise_evidence::{Intact, PublicKey};
use reprise_schema::{ImageId, Link, Trace, TraceError};
use reprise_store::Store;
use schemars::JsonSchema;
use serde::Serialize;

use crate::cli::print;
use crate::status::Status;
use crate::text;

#[derive(clap::Args)]
pub struct Args {
    /// The traces to check. Parts of one recording, given in order, are also checked for gaps
    #[arg(value_name = "TRACE", required = true)]
    traces: Vec<PathBuf>,
    /// Require a signature by this public key
    #[arg(long, value_name = "KEY")]
    key: Option<PathBuf>,
    /// Print one JSON object for each trace
    #[arg(long)]
    json: bool,
}

/// Whether one trace is as it was written.
#[derive(Serialize, JsonSchema)]
pub struct Verification {
    trace: String,
    verified: bool,
    #[serde(flatten)]
    details: VerificationDetails,
}

#[derive(Serialize, JsonSchema)]
#[serde(untagged)]
enum VerificationDetails {
    Intact {
        hash: String,
        /// The public key of its signature.
        signer: Option<String>,
        /// Whether `--key` said whose that must be.
        key_checked: bool,
        /// Whether it reaches the run's end.
        complete: bool,
        /// How many of its images the store lacks.
        absent_images: usize,
    },
    Failed {
        error: String,
    },
}

struct Verifier {
    store: Store,
    key: Option<PublicKey>,
    verified_images: HashSet<ImageId>,
    /// The number and hash of the last part seen of each rotated recording, by its digest key.
    parts: HashMap<[u8; 32], (u32, Link)>,
}

pub fn run(args: Args) -> Result<Status> {
    let read = |path| {
        PublicKey::read(path).with_context(|| format!("cannot use {} as a key", path.display()))
    };
    let store = Store::open_default()?;
    let key = args.key.as_deref().map(read).transpose()?;
    let mut verifier = Verifier {
        store,
        key,
        verified_images: HashSet::new(),
        parts: HashMap::new(),
    };
    let mut worst = Status::SUCCESS;
    for path in &args.traces {
        let status = match Trace::open(path) {
            Err(error @ (TraceError::Open(_) | TraceError::NotATrace | TraceError::Newer(_))) => {
                print::note(&format!("cannot read {}: {error}", path.display()));
                Status::BAD_INPUT
            }
            trace => {
                let outcome = trace
                    .map_err(Into::into)
                    .and_then(|trace| verifier.check(&trace));
                report(path, outcome, &args)
            }
        };
        worst = worst.max(status);
    }
    Ok(worst)
}

impl Verifier {
    /// Also counts the images that the store lacks, which is no flaw of the trace's.
    fn check(&mut self, trace: &Trace) -> Result<(Intact, usize)> {
        let sound = reprise_evidence::verify(trace, self.key)?;
        let header = &trace.header;
        if header.part > 0
            && header.pack.is_none()
            && let Some((part, link)) = self
                .parts
                .insert(header.digest_key, (header.part, sound.link))
        {
            ensure!(
                header.part - 1 == part,
                "it is part {}, and was given after part {part}",
                header.part
            );
            ensure!(
                header.previous == Some(link),
                "it does not continue the given part {part}"
            );
        }
        let (present, absent): (Vec<_>, Vec<_>) = header
            .images()
            .into_iter()
            .partition(|&id| self.store.contains(id));
        for image in present {
            if !self.verified_images.contains(&image) {
                self.store.verify(image)?;
                self.verified_images.insert(image);
            }
        }
        Ok((sound, absent.len()))
    }
}

fn report(path: &Path, outcome: Result<(Intact, usize)>, args: &Args) -> Status {
    let name = path.to_string_lossy();
    let (
        Intact {
            link,
            signer,
            tally,
        },
        absent,
    ) = match outcome {
        Ok(found) => found,
        Err(flaw) if args.json => {
            print::json(&Verification {
                trace: name.into(),
                verified: false,
                details: VerificationDetails::Failed {
                    error: flaw.to_string(),
                },
            });
            return Status::ALERT;
        }
        Err(flaw) => {
            print::note(&format!("{name} fails verification: {flaw}"));
            return Status::ALERT;
        }
    };
    let hash = ImageId::from(link);
    let signer = signer.map(|key| key.to_string());
    let complete = tally.ending.is_some();
    if args.json {
        let details = VerificationDetails::Intact {
            hash: hash.to_string(),
            signer,
            key_checked: args.key.is_some(),
            complete,
            absent_images: absent,
        };
        print::json(&Verification {
            trace: name.into(),
            verified: true,
            details,
        });
    } else {
        let signature = match (signer, &args.key) {
            (Some(signer), Some(_)) => format!("signed by the given key, {signer}"),
            (Some(signer), None) => {
                format!("signed by {signer}; give --key to check that this is the key you expect")
            }
            (None, _) => "not signed, so anyone could have made it".into(),
        };
        print::line(&text::line(&format!(
            "{name}: intact, hash {hash:.32}, {signature}"
        )));
        if absent > 0 {
            print::note(&format!(
                "{name}: the store lacks {absent} of its images, which `reprise info` lists"
            ));
        }
        if !complete {
            print::note(&format!(
                "{name}: the recording was incomplete when it was packed"
            ));
        }
    }
    if complete {
        Status::SUCCESS
    } else {
        Status::NOT_REPLAYED
    }
}

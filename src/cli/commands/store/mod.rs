//! `reprise store`

mod row;

use std::collections::HashSet;
use std::path::PathBuf;

use anyhow::{Result, bail};
use reprise_schema::ImageId;
use reprise_store::{Store, StoreError};
use schemars::JsonSchema;
use serde::Serialize;

use self::row::Row;
use crate::cli::print;
use crate::status::Status;
use crate::text;
use crate::trace::Trace;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Option<Action>,
    /// Print one JSON object
    #[arg(long, global = true)]
    json: bool,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List the images, oldest first (the default)
    List,
    /// Remove images. Traces that need them no longer replay
    Remove {
        /// A name that `list` shows, or the first four or more digits of a hash
        #[arg(
            value_name = "NAME_OR_HASH",
            required_unless_present_any = ["unused_by", "indexes"],
            conflicts_with = "unused_by"
        )]
        images: Vec<String>,
        /// Remove every unnamed image that none of these traces and no prepared guest needs
        #[arg(long, value_name = "TRACE", num_args = 1..)]
        unused_by: Vec<PathBuf>,
        /// Remove the traces' indexes instead. Replays build them again
        #[arg(long, conflicts_with_all = ["images", "unused_by"])]
        indexes: bool,
    },
}

/// The images that the store has, or that were removed from it.
#[derive(Serialize, JsonSchema)]
pub struct ImageList<'a> {
    images: Vec<ImageDescription<'a>>,
    /// Their size in bytes, or that of the indexes that were removed.
    size: u64,
}

#[derive(Serialize, JsonSchema)]
struct ImageDescription<'a> {
    hash: String,
    size: u64,
    /// When it was stored, in RFC 3339.
    stored: String,
    kind: &'static str,
    names: Vec<&'a str>,
    /// Where copied files go in the guest.
    place: Option<&'a str>,
    /// The prepared guests that need it.
    needed_by: Vec<&'a str>,
}

pub fn run(args: Args) -> Result<Status> {
    let store = Store::open_default()?;
    let all: Vec<_> = store
        .list()?
        .into_iter()
        .map(|stored| Row::read(&store, stored))
        .collect();
    match args.action.unwrap_or(Action::List) {
        Action::List => {
            show(
                &all.iter().collect::<Vec<_>>(),
                &all,
                &format!("in {}", store.root().display()),
                args.json,
            );
            if let size @ 1.. = store.indexes_size()? {
                let [size, budget] = [size, store.index_budget].map(megabytes);
                print::note(&format!("indexes take another {size}, of at most {budget}"));
            }
        }
        Action::Remove { indexes: true, .. } => {
            let size = store.indexes_size()?;
            store.trim_indexes(0)?;
            if args.json {
                print::json(&ImageList {
                    images: Vec::new(),
                    size,
                });
            } else {
                print::line(&format!("{} of indexes removed", megabytes(size)));
            }
        }
        Action::Remove {
            images, unused_by, ..
        } => {
            let chosen = if images.is_empty() {
                unused(&unused_by, &all)
            } else {
                named(&images, &all)
            }?;
            // An image that was named is wanted gone, so then it is all or none.
            if !images.is_empty() {
                chosen
                    .iter()
                    .try_for_each(|row| store.claim(row.stored.id).map(drop))?;
            }
            show(
                &remove(&store, chosen)?,
                &all,
                "removed; traces that need any of these images no longer replay",
                args.json,
            );
            if let size @ 1.. = store.remove_abandoned()? {
                print::note(&format!(
                    "also removed {} that killed runs had left unfinished",
                    megabytes(size)
                ));
            }
        }
    }
    Ok(Status::SUCCESS)
}

/// Returns those that it removed, and says why it kept any.
fn remove<'a>(store: &Store, chosen: Vec<&'a Row>) -> Result<Vec<&'a Row>> {
    let mut removed = Vec::new();
    for row in chosen {
        match store.remove(&row.stored) {
            Ok(()) => removed.push(row),
            Err(error @ StoreError::InUse(_)) => {
                print::note(&format!("kept the {}: {error}", row.kind))
            }
            Err(error) => return Err(error.into()),
        }
    }
    Ok(removed)
}

/// The images that these words name. All are looked up first, so that a mistake removes nothing.
fn named<'a>(words: &[String], all: &'a [Row]) -> Result<Vec<&'a Row>> {
    let mut ids = Vec::new();
    for word in words {
        match all
            .iter()
            .filter(|row| row.matches(word))
            .collect::<Vec<_>>()[..]
        {
            [] => {
                bail!("the store has no image {word}; `reprise store list` shows names and hashes")
            }
            [row] => ids.extend(
                row.prepared
                    .iter()
                    .map(|guest| guest.snapshot)
                    .chain([row.stored.id]),
            ),
            ref rows => {
                let rows: Vec<_> = rows
                    .iter()
                    .map(|row| format!("{:.16} ({})", row.stored.id, row.kind))
                    .collect();
                bail!(
                    "{word} could be {}; give one of those hashes",
                    rows.join(" or ")
                );
            }
        }
    }
    let (chosen, kept): (Vec<_>, Vec<_>) = all.iter().partition(|row| ids.contains(&row.stored.id));
    for Row { stored, kind, .. } in &chosen {
        if let Some(guest) = needed_by(kept.iter().copied(), stored.id).first() {
            bail!(
                "the prepared guest {guest} needs the {kind} {:.16}; name both to remove them",
                stored.id
            );
        }
    }
    Ok(chosen)
}

/// The images with no name that neither these traces nor a prepared guest need.
fn unused<'a>(traces: &[PathBuf], all: &'a [Row]) -> Result<Vec<&'a Row>> {
    let mut used = HashSet::new();
    for path in traces {
        used.extend(Trace::open(path)?.header.images());
    }
    let is_used = |id| used.contains(&id) || !needed_by(all, id).is_empty();
    Ok(all
        .iter()
        .filter(|row| row.names().next().is_none() && !is_used(row.stored.id))
        .collect())
}

/// The prepared guests that need an image.
fn needed_by<'a>(rows: impl IntoIterator<Item = &'a Row>, id: ImageId) -> Vec<&'a str> {
    rows.into_iter()
        .filter(|row| row.needs(id))
        .flat_map(Row::names)
        .collect()
}

fn show(rows: &[&Row], all: &[Row], summary: &str, json: bool) {
    let mut objects = Vec::new();
    for row @ Row {
        stored,
        kind,
        place,
        ..
    } in rows
    {
        let time = jiff::Timestamp::from_second(stored.time).unwrap_or_default();
        let names = row.names().collect::<Vec<_>>();
        let guests = needed_by(all, stored.id);
        if json {
            objects.push(ImageDescription {
                hash: stored.id.to_string(),
                size: stored.size,
                stored: time.to_string(),
                kind,
                names,
                place: place.as_deref(),
                needed_by: guests,
            });
            continue;
        }
        let note = place
            .clone()
            .or_else(|| (!guests.is_empty()).then(|| format!("for {}", guests.join(", "))));
        let about = names.join(", ") + &note.map(|note| format!(" ({note})")).unwrap_or_default();
        let size = megabytes(stored.size);
        let day = time.strftime("%F");
        let about = text::line(about.trim_start());
        print::line(format!("{:.16}  {size:>10}  {day}  {kind:14}  {about}", stored.id).trim_end());
    }
    let size = rows.iter().map(|row| row.stored.size).sum();
    let images = if rows.len() == 1 { "image" } else { "images" };
    if json {
        print::json(&ImageList {
            images: objects,
            size,
        });
    } else {
        print::line(&format!(
            "{} {images}, {}, {summary}",
            rows.len(),
            megabytes(size)
        ));
    }
}

fn megabytes(bytes: u64) -> String {
    let tenths = bytes.div_ceil(100_000);
    format!("{}.{} MB", text::count(tenths / 10), tenths % 10)
}

//! `reprise store`

use anyhow::{Result, bail};
use reprise_schema::ImageId;
use reprise_store::{Store, Stored};
use serde_json::{Value, json};

use crate::{Status, text};

/// What an image is, by the offset and bytes of a magic number.
const KINDS: [(usize, &[u8], &str); 5] = [
    (0, b"\x89RPRSNAP", "snapshot"),
    (0, b"\x7fELF", "program"),
    (257, b"ustar", "copied files"),
    (514, b"HdrS", "kernel"),
    (1080, b"\x53\xef", "root disk"),
];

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
        #[arg(required = true, value_name = "NAME_OR_HASH")]
        images: Vec<String>,
    },
}

struct Row {
    stored: Stored,
    kind: &'static str,
    /// A prepared guest's snapshot and root disk.
    snapshot: Option<ImageId>,
    disk: Option<ImageId>,
}

pub fn run(args: Args) -> Result<Status> {
    let store = Store::open_default()?;
    let all: Vec<_> = store.list()?.into_iter().map(|stored| Row::read(&store, stored)).collect();
    match args.action.unwrap_or(Action::List) {
        Action::List => {
            print(&all.iter().collect::<Vec<_>>(), &all, &format!("in {}", store.root().display()), args.json)
        }
        Action::Remove { images } => {
            let chosen = choose(&images, &all)?;
            chosen.iter().try_for_each(|row| store.remove(&row.stored))?;
            print(&chosen, &all, "removed; traces that need one of them no longer replay", args.json);
            if let size @ 1.. = store.remove_abandoned()? {
                text::note(&format!("also removed {} that killed runs had left unfinished", megabytes(size)));
            }
        }
    }
    Ok(Status::SUCCESS)
}

/// All that is to be removed, so that a mistake in any word removes nothing.
fn choose<'a>(words: &[String], all: &'a [Row]) -> Result<Vec<&'a Row>> {
    let mut ids = Vec::new();
    for word in words {
        match all.iter().filter(|row| row.answers_to(word)).collect::<Vec<_>>()[..] {
            [] => bail!("the store has no image {word}; `reprise store list` shows names and hashes"),
            [row] => ids.extend([Some(row.stored.id), row.snapshot].into_iter().flatten()),
            ref rows => {
                let rows: Vec<_> =
                    rows.iter().map(|row| format!("{:.16} ({})", row.stored.id, row.kind)).collect();
                bail!("{word} could be {}; give one of those hashes", rows.join(" or "));
            }
        }
    }
    let (chosen, kept): (Vec<_>, Vec<_>) = all.iter().partition(|row| ids.contains(&row.stored.id));
    for Row { stored, kind, .. } in &chosen {
        if let Some(guest) = kept.iter().filter(|row| row.needs(stored.id)).flat_map(|row| row.names()).next()
        {
            bail!("the prepared guest {guest} needs the {kind} {:.16}; name both to remove them", stored.id);
        }
    }
    Ok(chosen)
}

fn print(rows: &[&Row], all: &[Row], summary: &str, json: bool) {
    let size: u64 = rows.iter().map(|row| row.stored.size).sum();
    let mut objects = Vec::new();
    for row @ Row { stored, kind, .. } in rows {
        let time = jiff::Timestamp::from_second(stored.time).unwrap_or_default();
        let names: Vec<_> = row.names().collect();
        let guests: Vec<_> = all.iter().filter(|guest| guest.needs(stored.id)).flat_map(Row::names).collect();
        if json {
            objects.push(json!({
                "hash": stored.id,
                "size": stored.size,
                "stored": time.to_string(),
                "kind": kind,
                "names": names,
                "needed_by": guests,
            }));
        } else {
            let guests =
                if guests.is_empty() { String::new() } else { format!("(for {})", guests.join(", ")) };
            let (size, day) = (megabytes(stored.size), time.strftime("%F"));
            let names = text::line(format!("{} {guests}", names.join(", ")).trim());
            text::print(format!("{:.16}  {size:>10}  {day}  {kind:14}  {names}", stored.id).trim_end());
        }
    }
    let images = if rows.len() == 1 { "image" } else { "images" };
    text::print(&match json {
        true => text::json(&json!({ "images": objects, "size": size })),
        false => format!("{} {images}, {}, {summary}", rows.len(), megabytes(size)),
    });
}

fn megabytes(bytes: u64) -> String {
    let tenths = bytes.div_ceil(100_000);
    format!("{}.{} MB", text::count(tenths / 10), tenths % 10)
}

impl Row {
    /// A damaged image gets a row too, since it is the likeliest to be removed.
    fn read(store: &Store, stored: Stored) -> Self {
        let image = store.get(stored.id);
        let bytes = image.as_deref().unwrap_or_default();
        if stored.names.iter().any(|name| name.starts_with("prepared-")) {
            let guest: Value = serde_json::from_slice(bytes).unwrap_or_default();
            let id = |value: &Value| value.as_str()?.parse().ok();
            let (snapshot, disk) = (id(&guest["snapshot"]), id(&guest["rootfs"]["image"]));
            return Self { stored, kind: "prepared guest", snapshot, disk };
        }
        let kind = KINDS.iter().find(|(at, magic, _)| bytes.get(*at..at + magic.len()) == Some(magic));
        Self { stored, kind: kind.map_or("other", |&(.., kind)| kind), snapshot: None, disk: None }
    }

    /// As users know them. A booted guest's name is only a hash of how it was booted.
    fn names(&self) -> impl Iterator<Item = &str> {
        let names = self.stored.names.iter().filter(|name| !name.starts_with("snapshot-"));
        names.map(|name| name.strip_prefix("prepared-").or(name.strip_prefix("rootfs-")).unwrap_or(name))
    }

    fn answers_to(&self, word: &str) -> bool {
        self.names().any(|name| name == word)
            || word.len() >= 4 && self.stored.id.to_string().starts_with(word)
    }

    fn needs(&self, id: ImageId) -> bool {
        [self.snapshot, self.disk].contains(&Some(id))
    }
}

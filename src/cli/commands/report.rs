//! `reprise report`

use std::io::BufWriter;
use std::path::PathBuf;

use anyhow::Result;
use reprise_event::Database;

use crate::cli::print;
use crate::output::{Inputs, Output};
use crate::status::Status;
use crate::text;

#[derive(clap::Args)]
pub struct Args {
    /// The results database. `analyze --db` may still be writing it
    #[arg(long, value_name = "FILE")]
    db: PathBuf,
    /// The page's title [default: the database's name]
    #[arg(long, value_name = "TEXT")]
    title: Option<String>,
    #[command(flatten)]
    output: Output,
}

pub fn run(Args { db, title, output }: Args) -> Result<Status> {
    let database = Database::read(&db)?;
    output.check(&Inputs::of(database.files()))?;
    let title = title.unwrap_or_else(|| db.file_stem().unwrap_or_default().display().to_string());
    let count = output.write(|file| {
        anyhow::Ok(reprise_event::report(
            &database,
            &title,
            &crate::passes::vetting(),
            text::line,
            &mut BufWriter::new(file),
        )?)
    })?;
    database
        .remarks
        .iter()
        .for_each(|remark| print::note(remark));
    let traces = if count == 1 { "trace" } else { "traces" };
    let page = output.path.display();
    print::note(&format!(
        "{page} covers {} {traces}; open it in a browser",
        text::count(count)
    ));
    Ok(Status::SUCCESS)
}

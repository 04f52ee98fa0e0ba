//! Writes each target's seeds into a folder of its name beneath the one given, and prints those
//! names.

use std::fs;
use std::path::PathBuf;

fn main() -> std::io::Result<()> {
    let top = PathBuf::from(std::env::args_os().nth(1).expect("a folder is given"));
    for target in reprise_fuzz::TARGETS {
        let folder = top.join(target.name);
        fs::create_dir_all(&folder)?;
        (0..).zip((target.seeds)()).try_for_each(|(number, seed)| {
            fs::write(folder.join(format!("seed-{number}")), seed)
        })?;
        println!("{}", target.name);
    }
    Ok(())
}

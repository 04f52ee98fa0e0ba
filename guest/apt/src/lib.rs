//! Fetches files from the amd64 packages of Debian, Ubuntu and their kin, without root.
//!
//! The host's apt does the work, with the host's sources, keys and proxies but a temporary state
//! folder. Nothing is installed, and nothing outside that folder is written.
#![forbid(unsafe_code)]

mod kernel;
mod package;

use std::fs;
use std::io::{self, Write};
use std::process::{Command, Output, Stdio};

pub use kernel::KernelPackages;
pub use package::Package;
use tempfile::TempDir;

/// The host's hooks and extra indexes serve its own state, which we leave alone.
const SETTINGS: &str = r#"
Debug::NoLocking "true";
APT::Architecture "amd64";
#clear APT::Architectures;
APT::Architectures { "amd64"; };
Acquire::Languages "none";
Acquire::Retries "1";
Acquire::IndexTargets::deb::DEP-11::DefaultEnabled "false";
Acquire::IndexTargets::deb::Contents-deb::DefaultEnabled "false";
Acquire::IndexTargets::deb::CNF::DefaultEnabled "false";
#clear APT::Update::Pre-Invoke;
#clear APT::Update::Post-Invoke;
#clear APT::Update::Post-Invoke-Success;
"#;

#[derive(Debug, thiserror::Error)]
pub enum AptError {
    #[error("this host cannot run {program}: {cause}")]
    NoProgram { program: String, cause: io::Error },
    #[error("this host's apt sources do not offer {package}, or cannot be reached{complaints}")]
    NoPackage { package: String, complaints: String },
    #[error("{program} failed{complaints}")]
    Failed { program: String, complaints: String },
    #[error("the package {package} has no {wanted}")]
    NoFile {
        package: String,
        wanted: &'static str,
    },
    #[error("cannot work in the temporary directory (set by TMPDIR): {0}")]
    Scratch(#[from] io::Error),
}

pub struct Apt {
    state: TempDir,
    /// What the update said of sources that it could not read.
    complaints: String,
}

impl Apt {
    /// Reads the package lists. A source that fails matters only if a package is then missing.
    pub fn update() -> Result<Self, AptError> {
        let state = tempfile::Builder::new().prefix("reprise-apt-").tempdir()?;
        let root = state.path();
        fs::create_dir_all(root.join("lists/partial"))?;
        fs::create_dir_all(root.join("archives/partial"))?;
        fs::write(root.join("status"), "")?;
        let places = format!(
            r#"Dir::State "{0}"; Dir::Cache "{0}"; Dir::State::status "{0}/status";"#,
            root.display()
        );
        fs::write(root.join("apt.conf"), places + SETTINGS)?;

        Self {
            state,
            complaints: String::new(),
        }
        .read_lists()
    }

    /// Reads the security archive that lies beside the host's Debian mirror, and nothing else.
    /// debootstrap leaves it out.
    pub fn security(self) -> Result<Self, AptError> {
        let (mirror, release) = self.mirror()?;
        self.use_source(&format!("{mirror}-security {release}-security"))
    }

    /// Reads another release from the host's Debian mirror, and nothing else.
    pub fn release(self, codename: &str) -> Result<Self, AptError> {
        let (mirror, _) = self.mirror()?;
        self.use_source(&format!("{mirror} {codename}"))
    }

    /// The address of the host's Debian mirror, and the release that it takes from there.
    fn mirror(&self) -> Result<(String, String), AptError> {
        let query = [
            "indextargets",
            "--format=$(REPO_URI) $(CODENAME)",
            "Label: Debian",
        ];
        let listing = succeed(self.command("apt-get").args(query))?;
        let listing = String::from_utf8_lossy(&listing);
        let mirror = listing.lines().find_map(|line| line.split_once("/ "));
        let (mirror, release) = mirror.ok_or_else(|| self.lacks("archive"))?;
        Ok((mirror.into(), release.into()))
    }

    /// Puts one source, given as its address and suite, in the place of the host's.
    fn use_source(self, source: &str) -> Result<Self, AptError> {
        let list = self.state.path().join("sources.list");
        fs::write(&list, format!("deb {source} main\n"))?;
        let mut settings = fs::OpenOptions::new()
            .append(true)
            .open(self.state.path().join("apt.conf"))?;
        writeln!(
            settings,
            r#"Dir::Etc::SourceList "{}"; Dir::Etc::SourceParts "/dev/null";"#,
            list.display()
        )?;
        self.read_lists()
    }

    fn read_lists(mut self) -> Result<Self, AptError> {
        self.complaints = complaints(&attempt(self.command("apt-get").arg("update"))?);
        Ok(self)
    }

    /// The names of the packages that this one depends on. Of alternatives, it takes the first.
    fn dependencies(&self, name: &str) -> Result<Vec<String>, AptError> {
        let query = ["-o", "APT::Cache::ShowOnlyFirstOr=true", "depends", name];
        let listing = attempt(self.command("apt-cache").args(query))?.stdout;
        let listing = String::from_utf8_lossy(&listing);
        let names = listing
            .lines()
            .filter_map(|line| line.trim().strip_prefix("Depends: "));
        Ok(names.map(Into::into).collect())
    }

    fn offers(&self, name: &str) -> Result<bool, AptError> {
        let record = attempt(self.command("apt-cache").args(["show", name]))?.stdout;
        Ok(!record.is_empty())
    }

    pub fn download(&self, name: &str) -> Result<Package, AptError> {
        if !self.offers(name)? {
            return Err(self.lacks(name));
        }
        let folder = tempfile::tempdir_in(&self.state)?;
        succeed(
            self.command("apt-get")
                .args(["download", name])
                .current_dir(&folder),
        )?;
        let deb = fs::read_dir(&folder)?
            .next()
            .ok_or_else(|| self.lacks(name))??
            .path();
        Package::open(name, &deb)
    }

    /// Debian's own builds of these packages and of all that they depend on, in the order of their
    /// names. Those that are not `wanted` are left out, and the rest are unpacked one at a time.
    pub fn download_with_dependencies(
        self,
        names: &[&str],
        wanted: impl Fn(&str) -> bool,
    ) -> Result<impl Iterator<Item = Result<Package, AptError>>, AptError> {
        succeed(
            self.command("apt-get")
                .args(["install", "--download-only", "--yes"])
                .args(["--no-install-recommends", "--target-release", "o=Debian"])
                .args(names),
        )?;
        let mut debs = Vec::new();
        for entry in fs::read_dir(self.state.path().join("archives"))? {
            let file = entry?.file_name().to_string_lossy().into_owned();
            if let Some((name, _)) = file.split_once('_')
                && wanted(name)
            {
                debs.push((name.to_owned(), file));
            }
        }
        debs.sort();
        // The closure owns the folder, which so lasts as long as it is needed.
        Ok(debs.into_iter().map(move |(name, file)| {
            Package::open(&name, &self.state.path().join("archives").join(file))
        }))
    }

    fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command
            .env("LC_ALL", "C")
            .arg("-c")
            .arg(self.state.path().join("apt.conf"));
        command
    }

    fn lacks(&self, package: &str) -> AptError {
        AptError::NoPackage {
            package: package.into(),
            complaints: self.complaints.clone(),
        }
    }
}

fn attempt(command: &mut Command) -> Result<Output, AptError> {
    let output = command.stdin(Stdio::null()).output();
    output.map_err(|cause| AptError::NoProgram {
        program: command.get_program().display().to_string(),
        cause,
    })
}

fn succeed(command: &mut Command) -> Result<Vec<u8>, AptError> {
    let output = attempt(command)?;
    if !output.status.success() {
        let program = command.get_program().display().to_string();
        return Err(AptError::Failed {
            program,
            complaints: complaints(&output),
        });
    }
    Ok(output.stdout)
}

/// A program's standard error, as the end of one line.
fn complaints(output: &Output) -> String {
    let text = String::from_utf8_lossy(&output.stderr);
    text.lines()
        .filter(|line| !line.contains("unsandboxed"))
        .flat_map(|line| ["; ", line.trim_end_matches('.')])
        .collect()
}

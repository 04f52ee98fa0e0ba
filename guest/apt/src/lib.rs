//! Fetches files from Debian's amd64 packages, without root.
//!
//! The host's apt does the work, with the host's sources, keys and proxies but a temporary state
//! folder. Nothing is installed, and nothing outside that folder is written.
#![forbid(unsafe_code)]

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};

use tempfile::TempDir;

const KERNEL: &str = "linux-image-cloud-amd64";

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
#clear APT::Update::Pre-Invoke;
#clear APT::Update::Post-Invoke;
#clear APT::Update::Post-Invoke-Success;
"#;

#[derive(Debug, thiserror::Error)]
pub enum AptError {
    #[error("this host cannot run {program}: {cause}")]
    NoProgram { program: String, cause: io::Error },
    #[error(
        "this host's apt sources do not offer Debian's {package}, or cannot be reached{complaints}"
    )]
    NoPackage { package: String, complaints: String },
    #[error("{program} failed{complaints}")]
    Failed { program: String, complaints: String },
    #[error("the package {package} has no {wanted}")]
    NoFile {
        package: String,
        wanted: &'static str,
    },
    #[error("cannot work in the temporary folder (TMPDIR names it): {0}")]
    Scratch(#[from] io::Error),
}

pub struct Apt {
    state: TempDir,
    /// What the update said of sources that it could not read.
    complaints: String,
}

/// A downloaded package.
pub struct Package {
    name: String,
    tar: Vec<u8>,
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

    /// Adds the security archive that lies beside the host's Debian mirror. debootstrap leaves it
    /// out.
    pub fn with_security(self) -> Result<Self, AptError> {
        let query = [
            "indextargets",
            "--format=$(REPO_URI) $(CODENAME)",
            "Label: Debian",
        ];
        let listing = succeed(self.command("apt-get").args(query))?;
        let listing = String::from_utf8_lossy(&listing);
        let mirror = listing.lines().find_map(|line| line.split_once("/ "));
        let (mirror, release) = mirror.ok_or_else(|| self.lacks("security archive"))?;
        let sources = self.state.path().join("sources.list.d");
        fs::create_dir_all(&sources)?;
        fs::write(
            sources.join("security.list"),
            format!("deb {mirror}-security {release}-security main\n"),
        )?;
        let mut settings = fs::OpenOptions::new()
            .append(true)
            .open(self.state.path().join("apt.conf"))?;
        writeln!(
            settings,
            r#"Dir::Etc::SourceParts "{}";"#,
            sources.display()
        )?;
        self.read_lists()
    }

    fn read_lists(mut self) -> Result<Self, AptError> {
        self.complaints = complaints(&attempt(self.command("apt-get").arg("update"))?);
        Ok(self)
    }

    /// The package of the current cloud kernel, whose name changes with each release.
    pub fn cloud_kernel(&self) -> Result<Package, AptError> {
        self.behind(KERNEL)
    }

    /// The first package that a metapackage depends on.
    pub fn behind(&self, metapackage: &str) -> Result<Package, AptError> {
        let depends = attempt(self.command("apt-cache").args(["depends", metapackage]))?.stdout;
        let depends = String::from_utf8_lossy(&depends);
        let name = depends
            .lines()
            .find_map(|line| line.trim().strip_prefix("Depends: "));
        self.download(name.ok_or_else(|| self.lacks(metapackage))?)
    }

    pub fn download(&self, name: &str) -> Result<Package, AptError> {
        if attempt(self.command("apt-cache").args(["show", name]))?
            .stdout
            .is_empty()
        {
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

impl Package {
    fn open(name: &str, deb: &Path) -> Result<Self, AptError> {
        Ok(Self {
            name: name.into(),
            tar: succeed(Command::new("dpkg-deb").arg("--fsys-tarfile").arg(deb))?,
        })
    }

    /// All that it would install, as a tar.
    pub fn tar(&self) -> &[u8] {
        &self.tar
    }

    /// The path and contents of the first regular file whose name starts with `wanted`, in a folder
    /// whose path ends with `folder`.
    pub fn file(&self, folder: &str, wanted: &'static str) -> Result<(PathBuf, Vec<u8>), AptError> {
        let matches = |path: &Path| {
            path.parent().is_some_and(|parent| parent.ends_with(folder))
                && path
                    .file_name()
                    .is_some_and(|name| name.as_encoded_bytes().starts_with(wanted.as_bytes()))
        };
        let (path, contents) = (self.files()?.into_iter().find(|(path, _)| matches(path)))
            .ok_or_else(|| AptError::NoFile {
                package: self.name.clone(),
                wanted,
            })?;
        Ok((path, contents.into()))
    }

    /// The path and contents of every regular file.
    pub fn files(&self) -> Result<Vec<(PathBuf, &[u8])>, AptError> {
        let mut files = Vec::new();
        for entry in tar::Archive::new(io::Cursor::new(&self.tar)).entries_with_seek()? {
            let entry = entry?;
            let rest = self
                .tar
                .get(entry.raw_file_position() as usize..)
                .unwrap_or_default();
            let contents = rest
                .get(..entry.size() as usize)
                .ok_or(io::Error::from(io::ErrorKind::UnexpectedEof))?;
            if entry.header().entry_type().is_file() {
                files.push((entry.path()?.into_owned(), contents));
            }
        }
        Ok(files)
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
        .flat_map(|line| ["; ", line])
        .collect()
}

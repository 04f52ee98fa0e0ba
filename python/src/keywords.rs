//! Turning Python's keyword arguments into the library's options.
//!
//! The keywords have the names of the command's flags, and their values are written as there.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fmt::Display;
use std::path::PathBuf;
use std::str::FromStr;

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use reprise::{
    Backend, BranchOptions, DiffOptions, Labels, MachineOptions, NetworkOptions, Output,
    RecordOptions, RunOptions, units,
};

/// One keyword's value. The package's Python has made text of each number and path.
#[derive(FromPyObject)]
enum Value {
    Switch(bool),
    Texts(Vec<OsString>),
}

/// The keywords that have not been read yet. Each method removes those that it reads.
#[derive(FromPyObject)]
pub struct Keywords(BTreeMap<String, Value>);

fn invalid(name: &str, why: impl Display) -> PyErr {
    PyValueError::new_err(format!("invalid value for {name}: {why}"))
}

impl Keywords {
    pub fn switch(&mut self, name: &str) -> PyResult<bool> {
        match self.0.remove(name) {
            None => Ok(false),
            Some(Value::Switch(is_on)) => Ok(is_on),
            Some(Value::Texts(_)) => Err(invalid(name, "give True or False")),
        }
    }

    fn texts(&mut self, name: &str) -> PyResult<Vec<OsString>> {
        match self.0.remove(name) {
            None | Some(Value::Switch(false)) => Ok(Vec::new()),
            Some(Value::Switch(true)) => Err(invalid(name, "it takes a value, not True")),
            Some(Value::Texts(texts)) => Ok(texts),
        }
    }

    fn many<T, E: Display>(
        &mut self,
        name: &str,
        parse: impl Fn(&str) -> Result<T, E>,
    ) -> PyResult<Vec<T>> {
        let parse = |text: OsString| {
            let text = text
                .to_str()
                .ok_or_else(|| invalid(name, "it is not UTF-8"))?;
            parse(text).map_err(|why| invalid(name, format!("{text:?}: {why}")))
        };
        self.texts(name)?.into_iter().map(parse).collect()
    }

    fn one<T, E: Display>(
        &mut self,
        name: &str,
        parse: impl Fn(&str) -> Result<T, E>,
    ) -> PyResult<Option<T>> {
        at_most_one(name, self.many(name, parse)?)
    }

    fn path(&mut self, name: &str) -> PyResult<Option<PathBuf>> {
        Ok(at_most_one(name, self.texts(name)?)?.map(Into::into))
    }

    /// Refuses any keyword that is left.
    pub fn finish(self) -> PyResult<()> {
        let Some(name) = self.0.into_keys().next() else {
            return Ok(());
        };
        let flag = name.replace('_', "-");
        Err(PyValueError::new_err(format!(
            "unknown keyword {name}: the command has no flag --{flag}"
        )))
    }

    pub fn output(&mut self, path: PathBuf) -> PyResult<Output> {
        let force = self.switch("force")?;
        Ok(Output { path, force })
    }

    pub fn backend(&mut self) -> PyResult<Backend> {
        Ok(if self.switch("interpreter")? {
            Backend::Interpreter
        } else {
            Backend::Jit
        })
    }

    pub fn record_options(&mut self, command: Vec<OsString>) -> PyResult<RecordOptions> {
        let service = self.one("service", String::from_str)?;
        Ok(RecordOptions {
            run: RunOptions {
                command,
                timeout: self.one("timeout", units::time)?,
                copy: self.many("copy", str::parse)?,
                env: self.many("env", units::variable)?,
                user: self.one("user", str::parse)?,
                workdir: self.path("workdir")?,
                hostname: self.one("hostname", str::parse)?,
                terminal: None,
                machine: self.machine_options()?,
                network: self.network_options()?,
            },
            labels: Labels {
                team: self.one("team", str::parse)?,
                round: self.one("round", str::parse)?,
                challenge: self.one("challenge", str::parse)?.or(service),
            },
            keyframes: self.one("keyframes", units::time_or_zero)?,
            rotate_every: self.one("rotate_every", units::time)?,
            rotate_size: self.one("rotate_size", units::size)?,
        })
    }

    fn machine_options(&mut self) -> PyResult<MachineOptions> {
        let engine = |text: &str| text.parse().map_err(|_| "give auto, kvm or emu");
        Ok(MachineOptions {
            from: self.one("from", str::parse)?,
            rootfs: self.path("rootfs")?,
            kernel: self.path("kernel")?,
            initrd: self.path("initrd")?,
            append: self.many("append", str::parse)?,
            memory: self.one("memory", units::memory)?,
            cpu: self.one("cpu", units::cpu)?,
            fresh: self.switch("fresh")?,
            engine: self.one("engine", engine)?.unwrap_or_default(),
        })
    }

    pub fn network_options(&mut self) -> PyResult<NetworkOptions> {
        Ok(NetworkOptions {
            publish: self.many("publish", str::parse)?,
            allow: self.many("allow", str::parse)?,
            sinkhole: self.switch("sinkhole")?,
            tap: self.one("tap", str::parse)?,
            address: self.one("address", units::address)?,
            gateway: self.one("gateway", str::parse)?,
            dns: self.one("dns", str::parse)?,
        })
    }

    pub fn branch_options(&mut self) -> PyResult<BranchOptions> {
        Ok(BranchOptions {
            edits: self.many("set", str::parse)?,
            timeout: self.one("timeout", units::time)?,
        })
    }

    pub fn diff_options(&mut self) -> PyResult<DiffOptions> {
        let lists = self.many("process", String::from_str)?;
        let processes = lists.iter().flat_map(|list| list.split(','));
        // The result is what `--json` prints in any case.
        self.switch("json")?;
        Ok(DiffOptions {
            processes: processes.map(Into::into).collect(),
            libraries: self.switch("libraries")?,
        })
    }
}

fn at_most_one<T>(name: &str, mut values: Vec<T>) -> PyResult<Option<T>> {
    match values.len() {
        0 | 1 => Ok(values.pop()),
        _ => Err(invalid(name, "give only one")),
    }
}

//! The files of a recording, which has numbered parts if it is rotated.

use std::path::PathBuf;

use super::options::RecordOptions;
use crate::error::{Error, Result};
use crate::output::{Inputs, Output, is_part_of};

impl RecordOptions {
    /// Checks that the recording may be written, and returns the parts of an earlier one by this
    /// name. Without `force` there must be none, since one could end the recording hours from now.
    pub(crate) fn check_output(&self, output: &Output, inputs: &Inputs) -> Result<Vec<PathBuf>> {
        if !self.rotates() {
            return output.check(inputs).map(|()| Vec::new());
        }
        output.part(1).check(inputs)?;
        let folder = output.folder();
        let cannot_list = || Error::io(format!("list {}", folder.display()));
        let mut old_parts = Vec::new();
        for entry in folder.read_dir().map_err(cannot_list())? {
            let name = entry.map_err(cannot_list())?.file_name();
            let path = output.path.with_file_name(name);
            if is_part_of(&path, &output.path) {
                old_parts.push(path);
            }
        }
        old_parts.sort();
        for path in &old_parts {
            Output::replacing(path).check(inputs)?;
        }
        match old_parts.first() {
            Some(path) if !output.force => Err(Error::OutputRefused(format!(
                "{} exists; give --force to replace that recording",
                path.display()
            ))),
            _ => Ok(old_parts),
        }
    }
}

pub fn remove(old_parts: &[PathBuf]) -> Result<()> {
    old_parts.iter().try_for_each(|path| {
        reprise_base::fs::remove(path).map_err(Error::io(format!("replace {}", path.display())))
    })
}

//! The files from which a client takes the subject's symbols. They come from the guest, and none
//! from the host.

mod elf;
mod kernel;
mod orc;
mod process;

use std::ops::Range;

pub use orc::convert_orc;

use crate::{Result, Session, Subject, limits_reached};

/// An ELF file that a client can fetch.
#[derive(Default)]
pub(crate) struct Image {
    /// Its path in the guest, with only characters that are safe in XML and in terminals.
    pub path: String,
    pub bytes: Vec<u8>,
    /// How far it is loaded from where it was linked.
    bias: u64,
    /// The address of its `.dynamic` section.
    dynamic: u64,
    /// The addresses of its code, and where that begins in `bytes`.
    code: Option<(Range<u64>, u64)>,
}

/// All the files of one subject.
#[derive(Default)]
pub(crate) struct Symbols {
    /// The program or the kernel, if it is known, and then the libraries.
    pub images: Vec<Image>,
    /// Whether the first image is the program or the kernel.
    pub has_program: bool,
    pub auxiliary_vector: Vec<u8>,
    /// What is missing, and why.
    pub warnings: Vec<String>,
}

impl Symbols {
    /// Reads the files of the session's subject from the guest.
    pub fn gather(session: &mut Session) -> Result<Self> {
        let mut symbols = Self::default();
        match session.subject.clone() {
            Subject::Machine => {
                symbols
                    .images
                    .extend(session.look(|_, memory| memory.map(kernel::image))?);
                symbols.has_program = !symbols.images.is_empty();
            }
            // Take the libraries of the process's last moment too, so that a breakpoint can be set
            // in one before it is loaded.
            Subject::Process(process) => {
                for at in [*session.span.end(), session.at] {
                    let added = session
                        .look_at(at, |_, memory| Some(symbols.add_process(&process, memory?)))?;
                    symbols.warnings.extend(
                        added
                            .and_then(Result::err)
                            .map(|fault| format!("some symbols are missing: {fault}")),
                    );
                }
            }
        }
        symbols.warnings.extend(limits_reached());
        Ok(symbols)
    }

    /// The index of the image with this path. The dynamic linker matches by its name alone, since a
    /// client asks for it through a link in another folder.
    pub fn find(&self, path: &str) -> Option<usize> {
        let is_linker = |image: &Image| {
            let name = image.path.rsplit('/').next();
            name == path.rsplit('/').next() && name.is_some_and(|name| name.starts_with("ld-"))
        };
        self.images
            .iter()
            .position(|image| image.path == path)
            .or_else(|| self.images.iter().position(is_linker))
    }

    /// Lists the libraries as the reply to `qXfer:libraries-svr4:read`.
    pub fn library_list(&self) -> String {
        let library = |image: &Image| {
            let Image {
                path,
                bias,
                dynamic,
                ..
            } = image;
            format!(
                r#"<library name="{path}" lm="0" l_addr="{bias:#x}" l_ld="{dynamic:#x}" lmid="0"/>"#
            )
        };
        let libraries: String = self
            .images
            .iter()
            .skip(self.has_program.into())
            .map(library)
            .collect();
        format!(r#"<library-list-svr4 version="1.0">{libraries}</library-list-svr4>"#)
    }

    /// A library's code from this address on, for a client that wants a function's prologue before
    /// it is mapped.
    pub fn code_at(&self, address: u64) -> Option<&[u8]> {
        self.images.iter().find_map(|image| {
            let (addresses, offset) = image
                .code
                .as_ref()
                .filter(|(addresses, _)| addresses.contains(&address))?;
            let code = image
                .bytes
                .get(offset.checked_add(address - addresses.start)? as usize..)?;
            Some(&code[..code.len().min((addresses.end - address) as usize)])
        })
    }
}

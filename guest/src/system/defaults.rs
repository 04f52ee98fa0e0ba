//! The default kernel and programs: from the store, or else from apt, or else the host's own.

use std::collections::BTreeMap;
use std::env;
use std::path::PathBuf;
use std::time::SystemTime;

use reprise_apt::{Apt, AptError};
use reprise_schema::ImageId;
use reprise_store::{Store, StoreError};

use super::image::MAX_MIB;
use super::modules::Modules;
use super::{installed, tools};
use crate::{GuestError, busybox};

const KERNEL: &str = "default-kernel";
/// An image that holds the name of the kernel's file.
const KERNEL_NAME: &str = "default-kernel-name";
const MODULES: &str = "default-drivers";
/// An initrd of the host's standard programs, for want of busybox.
pub const TOOLS: &str = "default-tools";
/// The day on which busybox last could not be fetched.
const LAST_FAILURE: &str = "busybox-unavailable";

#[derive(Clone, Debug)]
pub struct Kernel {
    pub image: ImageId,
    pub name: String,
    /// Its [`Modules`], encoded.
    pub modules: ImageId,
}

pub struct Defaults<'a> {
    store: &'a Store,
    progress: &'a dyn Fn(&str),
    apt: Option<Apt>,
}

impl<'a> Defaults<'a> {
    pub fn new(store: &'a Store, progress: &'a dyn Fn(&str)) -> Self {
        Self {
            store,
            progress,
            apt: None,
        }
    }

    pub fn kernel(&mut self) -> Result<Kernel, GuestError> {
        if self.are_sound(&[KERNEL, KERNEL_NAME, MODULES])?
            && let Some(kernel) = stored_kernel(self.store)?
        {
            return Ok(kernel);
        }
        match self.fetch_kernel() {
            Err(GuestError::Fetch(why)) => self.installed_kernel(why),
            outcome => outcome,
        }
    }

    fn fetch_kernel(&mut self) -> Result<Kernel, GuestError> {
        let packages = self.fetch("a kernel", Apt::cloud_kernel)?;
        let (name, image) = packages.image()?;
        let files = BTreeMap::from_iter(packages.files()?);
        let modules = Modules::choose(files.keys().cloned(), |path| Ok(files[path].into()))?;
        Ok(keep_kernel(self.store, &name, &image, &modules)?)
    }

    /// `fetch` is why apt gave none.
    fn installed_kernel(&self, fetch: AptError) -> Result<Kernel, GuestError> {
        let kernel = match choose_installed() {
            Ok(kernel) => kernel,
            Err(installed) => return Err(GuestError::NoKernel { fetch, installed }),
        };
        if has_apt() {
            (self.progress)(&format!("no kernel can be fetched, since {fetch}"));
        }
        let path = kernel.path.display();
        (self.progress)(&format!("storing this host's kernel, {path}"));
        for lack in &kernel.lacks {
            (self.progress)(&format!(
                "{path} lacks {lack}; choose another kernel with --kernel"
            ));
        }
        let name = format!("vmlinuz-{}", kernel.release);
        Ok(keep_kernel(
            self.store,
            &name,
            &kernel.image,
            &kernel.modules,
        )?)
    }

    /// A static busybox, if apt or the host has one.
    pub fn busybox(&mut self) -> Result<Option<ImageId>, GuestError> {
        if let Some(id) = self.sound_image(busybox::NAME)? {
            return Ok(Some(id));
        }
        let binary = self.fetch_busybox().or_else(|| self.installed_busybox());
        let stored = binary.map(|binary| self.keep(busybox::NAME, &binary));
        Ok(stored.transpose()?)
    }

    /// An offline host waits for apt once a day, not once a run.
    fn fetch_busybox(&mut self) -> Option<Vec<u8>> {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let today = (now.as_secs() / 86_400).to_le_bytes();
        let last_failure = self.store.cached(LAST_FAILURE);
        if !has_apt() || last_failure.is_some_and(|day| day == today) {
            return None;
        }
        let fetched = self.fetch("busybox", |apt| {
            apt.download("busybox-static")?.file("bin", "busybox")
        });
        let why = match fetched {
            Ok((_, binary)) if busybox::is_usable(&binary) => return Some(binary),
            Ok(_) => "busybox-static holds no static busybox with a shell".into(),
            Err(why) => why.to_string(),
        };
        (self.progress)(&format!("busybox cannot be fetched, since {why}"));
        self.store.cache(LAST_FAILURE, &today);
        None
    }

    fn installed_busybox(&self) -> Option<Vec<u8>> {
        // Some Fedora releases keep it in a folder that a user's PATH may lack.
        let mut paths = on_path("busybox").chain(["/usr/sbin/busybox".into()]);
        paths.find_map(|path| {
            let binary = reprise_base::read(&path, MAX_MIB).ok()?;
            busybox::is_usable(&binary).then(|| {
                (self.progress)(&format!("storing this host's {}", path.display()));
                binary
            })
        })
    }

    /// An initrd of the host's standard programs. It is made once, so that an upgrade of the host
    /// costs no new snapshot.
    pub fn tools(&self) -> Result<ImageId, GuestError> {
        if let Some(id) = self.sound_image(TOOLS)? {
            return Ok(id);
        }
        (self.progress)(
            "there is no static busybox, so the guest gets this host's shell and standard tools",
        );
        Ok(self.keep(TOOLS, &tools::initrd(self.store)?)?)
    }

    fn keep(&self, name: &str, contents: &[u8]) -> Result<ImageId, StoreError> {
        let id = self.store.put(contents)?;
        self.store.set_name(name, id)?;
        Ok(id)
    }

    fn sound_image(&self, name: &str) -> Result<Option<ImageId>, StoreError> {
        match self.are_sound(&[name])? {
            true => self.store.name(name),
            false => Ok(None),
        }
    }

    /// Whether none of the images with these names is damaged. If one is, it tells the user.
    fn are_sound(&self, names: &[&str]) -> Result<bool, StoreError> {
        for name in names {
            if let Some(id) = self
                .store
                .name(name)?
                .filter(|&id| self.store.is_damaged(id))
            {
                (self.progress)(&format!("the store's {name}, image {id:.16}, is damaged"));
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn fetch<T>(
        &mut self,
        what: &str,
        take: impl Fn(&Apt) -> Result<T, AptError>,
    ) -> Result<T, AptError> {
        let apt = match &self.apt {
            Some(apt) => apt,
            None => {
                if has_apt() {
                    (self.progress)("reading apt's package lists (first use only)");
                }
                self.apt.insert(Apt::update()?)
            }
        };
        (self.progress)(&format!("fetching {what} with apt"));
        take(apt)
    }
}

fn choose_installed() -> Result<installed::Installed, String> {
    let host = rustix::system::uname();
    installed::choose("/".as_ref(), &host.release().to_string_lossy())
}

pub fn why_no_kernel() -> Option<String> {
    if has_apt() {
        None
    } else {
        choose_installed().err()
    }
}

fn has_apt() -> bool {
    on_path("apt-get").next().is_some()
}

/// The files of this name in the folders of PATH.
fn on_path(name: &str) -> impl Iterator<Item = PathBuf> {
    let list = env::var_os("PATH").unwrap_or("/usr/bin".into());
    let folders = Vec::from_iter(env::split_paths(&list));
    folders
        .into_iter()
        .filter(|folder| folder.is_absolute())
        .map(move |folder| folder.join(name))
        .filter(|path| path.is_file())
}

pub fn stored_kernel(store: &Store) -> Result<Option<Kernel>, StoreError> {
    let image = store.name(KERNEL)?;
    let name = store.name(KERNEL_NAME)?;
    let modules = store.name(MODULES)?;
    let (Some(image), Some(name), Some(modules)) = (image, name, modules) else {
        return Ok(None);
    };
    Ok(Some(Kernel {
        image,
        name: String::from_utf8_lossy(&store.get(name)?).into(),
        modules,
    }))
}

pub fn keep_kernel(
    store: &Store,
    name: &str,
    contents: &[u8],
    modules: &Modules,
) -> Result<Kernel, StoreError> {
    let kernel = Kernel {
        image: store.put(contents)?,
        name: name.into(),
        modules: store.put(&crate::encode(modules))?,
    };
    store.set_name(KERNEL_NAME, store.put(name.as_bytes())?)?;
    store.set_name(KERNEL, kernel.image)?;
    store.set_name(MODULES, kernel.modules).map(|()| kernel)
}

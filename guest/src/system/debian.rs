//! The default kernel and busybox: from the store, or else from Debian.

use std::collections::BTreeMap;
use std::time::SystemTime;

use reprise_apt::{Apt, AptError};
use reprise_schema::ImageId;
use reprise_store::{Store, StoreError};

use super::modules::Modules;
use crate::{GuestError, busybox};

const KERNEL: &str = "default-kernel";
/// An image that holds the name of the kernel's file.
const KERNEL_NAME: &str = "default-kernel-name";
const MODULES: &str = "default-drivers";
/// The day on which busybox last could not be fetched.
const LAST_FAILURE: &str = "busybox-unavailable";

#[derive(Clone, Debug)]
pub struct Kernel {
    pub image: ImageId,
    pub name: String,
    /// Its [`Modules`], encoded.
    pub modules: ImageId,
}

pub struct Debian<'a> {
    store: &'a Store,
    progress: &'a dyn Fn(&str),
    apt: Option<Apt>,
}

impl<'a> Debian<'a> {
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
        let package = self.fetch("cloud kernel", Apt::cloud_kernel)?;
        let (name, contents) = package.image().map_err(GuestError::Fetch)?;
        let files: BTreeMap<_, _> = package
            .files()
            .map_err(GuestError::Fetch)?
            .into_iter()
            .collect();
        let modules = Modules::choose(files.keys().cloned(), |path| Ok(files[path].into()))?;
        Ok(keep_kernel(self.store, &name, &contents, &modules)?)
    }

    pub fn busybox(&mut self) -> Result<ImageId, GuestError> {
        if self.are_sound(&[busybox::NAME])?
            && let Some(id) = self.store.name(busybox::NAME)?
        {
            return Ok(id);
        }
        let (_, binary) = self.fetch("busybox", |apt| {
            apt.download("busybox-static")?.file("bin", "busybox")
        })?;
        if !busybox::applets(&binary).iter().any(|name| name == "sh") {
            return Err(GuestError::StrangeBusybox);
        }
        let id = self.store.put(&binary)?;
        self.store.set_name(busybox::NAME, id)?;
        Ok(id)
    }

    /// Like `busybox`, for a guest that can do without it. An offline host waits for apt once a
    /// day, not once a run.
    pub fn busybox_if_possible(&mut self) -> Result<Option<ImageId>, GuestError> {
        let today = (SystemTime::UNIX_EPOCH
            .elapsed()
            .unwrap_or_default()
            .as_secs()
            / 86_400)
            .to_le_bytes();
        if self
            .store
            .cached(LAST_FAILURE)
            .is_some_and(|day| day == today)
        {
            return Ok(self.store.name(busybox::NAME)?);
        }
        match self.busybox() {
            Err(GuestError::Fetch(_) | GuestError::StrangeBusybox) => {
                (self.progress)(
                    "busybox cannot be fetched, so the guest has only the programs that you give it",
                );
                self.store.cache(LAST_FAILURE, &today);
                Ok(None)
            }
            outcome => outcome.map(Some),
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
    ) -> Result<T, GuestError> {
        let apt = match &self.apt {
            Some(apt) => apt,
            None => {
                (self.progress)("reading Debian's package lists (first use only)");
                self.apt.insert(Apt::update().map_err(GuestError::Fetch)?)
            }
        };
        (self.progress)(&format!("fetching Debian's {what}"));
        take(apt).map_err(GuestError::Fetch)
    }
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

//! What a guest boots.

mod defaults;
mod image;
mod initramfs;
mod installed;
mod modules;
mod tools;

use std::io::ErrorKind;
use std::path::Path;

use reprise_schema::ImageId;
use reprise_store::{Store, StoreError};

use crate::{AGENT, GuestError, LOADER_PROGRAM, busybox};
use defaults::{Defaults, Kernel};
use image::MAX_MIB;
pub use image::{release, without_wrapper};
pub use modules::Modules;

/// What the guest needs on the kernel's command line.
pub const KERNEL_ARGUMENTS: &str = concat!(
    // Unless relaxed, the kernel may count the agent's window as its own, and refuse to map it.
    "rdinit=/reprise/agent iomem=relaxed ",
    // Every interrupt is logged. These would come for each frame sent, and twice a second when
    // idle.
    "virtio_net.napi_tx=0 sysctl.vm.compaction_proactiveness=0 psi=0",
);

/// Refuses the arguments that would choose what the agent does itself, and so do nothing or
/// displace it.
pub fn check_kernel_arguments(arguments: &str) -> Result<(), GuestError> {
    let names = arguments
        .split_whitespace()
        .filter_map(|word| Some(word.trim_start_matches('"').split_once('=')?.0));
    for name in names {
        let advice = match name {
            "init" | "rdinit" => {
                "the guest's first process is always Reprise's agent. Give the command after --"
            }
            "root" | "rootflags" | "nfsroot" => {
                "Reprise's agent mounts the root. Give the disk with --rootfs"
            }
            _ => continue,
        };
        return Err(GuestError::KernelArgument {
            name: name.into(),
            advice,
        });
    }
    Ok(())
}

/// A kernel and the parts of its initramfs, all in the store.
#[derive(Clone, Debug)]
pub struct System {
    /// The kernel's bzImage or vmlinux.
    pub kernel: ImageId,
    pub kernel_name: String,
    modules: ImageId,
    busybox: Option<ImageId>,
    /// The user's, or else the host's standard programs if there is no busybox.
    initrd: Option<ImageId>,
}

impl System {
    /// Takes the user's files, and the defaults for the rest. Those are fetched or taken from the
    /// host only if the store lacks them, and `progress` is then told of each step.
    pub fn resolve(
        store: &Store,
        kernel: Option<&Path>,
        initrd: Option<&Path>,
        progress: &dyn Fn(&str),
    ) -> Result<Self, GuestError> {
        let mut defaults = Defaults::new(store, progress);
        let initrd = initrd.map(|path| read("--initrd", path)).transpose()?;
        let mut initrd = initrd.map(|contents| store.put(&contents)).transpose()?;
        let kernel = match kernel {
            Some(path) => import_kernel(store, path)?,
            None => defaults.kernel()?,
        };
        let busybox = defaults.busybox()?;
        if busybox.is_none() && initrd.is_none() {
            initrd = Some(defaults.tools()?);
        }
        Ok(Self::new(kernel, busybox, initrd))
    }

    /// Whether the store has a busybox for guests. Without one they get the host's standard tools.
    pub fn has_busybox(store: &Store) -> Result<bool, GuestError> {
        Ok(store.name(busybox::NAME)?.is_some())
    }

    /// Why no default kernel could be had, as far as that shows without the network.
    pub fn why_no_kernel(store: &Store) -> Result<Option<String>, GuestError> {
        Ok(match defaults::stored_kernel(store)? {
            Some(_) => None,
            None => defaults::why_no_kernel(),
        })
    }

    /// The default system, if the store has all of it.
    pub fn stored(store: &Store) -> Result<Option<Self>, GuestError> {
        let busybox = store.name(busybox::NAME)?;
        let tools = store.name(defaults::TOOLS)?.filter(|_| busybox.is_none());
        let has_programs = busybox.is_some() || tools.is_some();
        let kernel = defaults::stored_kernel(store)?.filter(|_| has_programs);
        Ok(kernel.map(|kernel| Self::new(kernel, busybox, tools)))
    }

    fn new(
        Kernel {
            image,
            name,
            modules,
        }: Kernel,
        busybox: Option<ImageId>,
        initrd: Option<ImageId>,
    ) -> Self {
        Self {
            kernel: image,
            kernel_name: name,
            modules,
            busybox,
            initrd,
        }
    }

    /// Differs between any two systems that would boot differently.
    pub fn identity(&self) -> ImageId {
        let [agent, loader] = [AGENT, LOADER_PROGRAM].map(|program| Some(ImageId::of(program)));
        let parts = [
            Some(self.kernel),
            Some(self.modules),
            self.busybox,
            self.initrd,
            agent,
            loader,
        ];
        ImageId::of(
            parts
                .map(|part| part.map_or([0; 32], |id| *id.as_bytes()))
                .as_flattened(),
        )
    }

    /// The user's initrd, if any, followed by an archive of our own.
    pub fn initramfs(&self, store: &Store) -> Result<Vec<u8>, GuestError> {
        let load = |id| store.get(id);
        let initrd = self.initrd.map(load).transpose()?;
        let busybox = self.busybox.map(load).transpose()?;
        Ok(initramfs::build(
            initrd.as_deref(),
            busybox.as_deref(),
            &self.modules(store)?,
        ))
    }

    /// The drivers that the agent loads.
    pub fn modules(&self, store: &Store) -> Result<Modules, GuestError> {
        let damaged = |_| StoreError::Damaged {
            path: store.path(self.modules),
        };
        Ok(postcard::from_bytes(&store.get(self.modules)?).map_err(damaged)?)
    }
}

fn import_kernel(store: &Store, path: &Path) -> Result<Kernel, GuestError> {
    let file = read("--kernel", path).map_err(|error| match error {
        // Ubuntu's kernels in /boot are for root alone.
        GuestError::BootFile { path, cause, .. } if cause.kind() == ErrorKind::PermissionDenied => {
            GuestError::PrivateKernel(path)
        }
        other => other,
    })?;
    let contents = image::without_wrapper(&file);
    let image = store.put(contents)?;
    let modules = match defaults::stored_kernel(store)? {
        Some(default) if default.image == image => default.modules,
        _ => store.put(&crate::encode(&Modules::near(path, contents)?))?,
    };
    let name = match (file_name(path), image::release(contents)) {
        (name, Some(release)) if name == "vmlinuz" => format!("{name}-{release}"),
        (name, _) => name,
    };
    Ok(Kernel {
        image,
        name,
        modules,
    })
}

fn read(option: &'static str, path: &Path) -> Result<Vec<u8>, GuestError> {
    reprise_base::read(path, MAX_MIB).map_err(|cause| GuestError::BootFile {
        option,
        path: path.into(),
        cause,
    })
}

fn file_name(path: &Path) -> String {
    path.file_name().unwrap_or_default().display().to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_filled_store_serves_offline() {
        let folder = tempfile::tempdir().unwrap();
        let store = Store::at(folder.path());
        let resolve =
            |kernel, initrd| System::resolve(&store, kernel, initrd, &|step| panic!("{step}"));
        assert!(System::stored(&store).unwrap().is_none());

        defaults::keep_kernel(&store, "vmlinuz-1", b"kernel", &Modules::default()).unwrap();
        store
            .set_name(busybox::NAME, store.put(b"[\0[[\0sh\0").unwrap())
            .unwrap();
        let default = resolve(None, None).unwrap();
        assert_eq!(
            (default.kernel, &*default.kernel_name),
            (ImageId::of(b"kernel"), "vmlinuz-1")
        );
        assert_eq!(
            System::stored(&store).unwrap().unwrap().identity(),
            default.identity()
        );

        let own = folder.path().join("own");
        let message = resolve(None, Some(&own)).unwrap_err().to_string();
        assert!(
            message.contains("own") && message.contains("--initrd"),
            "{message}"
        );

        std::fs::write(&own, "own").unwrap();
        let with_kernel = resolve(Some(&own), None).unwrap();
        let with_initrd = resolve(None, Some(&own)).unwrap();
        assert_eq!(with_kernel.kernel_name, "own");
        assert_ne!(with_kernel.identity(), default.identity());
        assert_ne!(with_initrd.identity(), default.identity());
        assert!(with_initrd.initramfs(&store).unwrap().starts_with(b"own\0"));
    }
}

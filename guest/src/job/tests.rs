use std::collections::BTreeMap;
use std::fs::{self, File, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::os::unix::net::UnixListener;
use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, SystemTime};

use tempfile::TempDir;

use super::loader::Loader;
use super::*;

/// A host in a temporary folder, which `@` stands for in every path.
struct Host(TempDir);

/// What the guest gets: each path, with its header and the target if it is a link.
struct Guest {
    job: Job,
    description: Description,
    entries: BTreeMap<String, (tar::Header, Option<String>)>,
}

impl Host {
    fn new() -> Self {
        Self(TempDir::new_in(std::env::temp_dir().canonicalize().unwrap()).unwrap())
    }

    fn expand(&self, text: &str) -> String {
        text.replace('@', self.0.path().to_str().unwrap())
    }

    /// Makes the folder that the path is in.
    fn place(&self, path: &str) -> PathBuf {
        let path = PathBuf::from(self.expand(path));
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        path
    }

    fn script(&self, path: &str, text: &str) {
        fs::write(self.place(path), self.expand(text)).unwrap();
        fs::set_permissions(self.place(path), Permissions::from_mode(0o751)).unwrap();
    }

    fn link(&self, path: &str, target: &str) {
        symlink(self.expand(target), self.place(path)).unwrap();
    }

    /// Links an empty ELF file, without a C library.
    fn elf(&self, path: &str, flags: &str) {
        let mut cc = Command::new("cc");
        cc.args([
            "-nostdlib",
            "-Wl,--no-as-needed,-e0",
            "-xc",
            "/dev/null",
            "-xnone",
            "-o",
        ])
        .arg(self.place(path));
        assert!(
            cc.args(self.expand(flags).split_whitespace())
                .status()
                .unwrap()
                .success()
        );
    }

    fn assemble(&self, copies: &[&str], command: &str) -> Result<Guest, GuestError> {
        self.assemble_for(Root::Builtin, copies, command)
    }

    fn assemble_for(
        &self,
        root: Root,
        copies: &[&str],
        command: &str,
    ) -> Result<Guest, GuestError> {
        let store = Store::at(self.expand("@/store"));
        store.put(b"").unwrap();
        let around = Environment {
            applets: vec!["env".into(), "true".into()],
            host_path: vec![self.expand("@/path").into()],
            loader: Loader::new(self.expand("@/ld.so.conf").as_ref()),
        };
        let mut request = Request::new(vec![self.expand(command).into()]);
        request.copies = copies
            .iter()
            .map(|copy| self.expand(copy).parse().unwrap())
            .collect();
        request.workdir = "/work".into();
        request.root = root;
        let job = Job::assemble_in(&around, &store, &request)?;

        let shorten = |path: &Path| path.display().to_string().replace(&self.expand("@"), "@");
        let mut entries = BTreeMap::new();
        for (_, id) in &job.archives {
            for entry in tar::Archive::new(&*store.get(*id)?)
                .entries()
                .unwrap()
                .map(Result::unwrap)
            {
                let target = entry.link_name().unwrap().as_deref().map(shorten);
                entries.insert(
                    shorten(&Path::new("/").join(entry.path().unwrap())),
                    (entry.header().clone(), target),
                );
            }
        }
        Ok(Guest {
            description: postcard::from_bytes(&job.description).unwrap(),
            job,
            entries,
        })
    }
}

impl Guest {
    fn listing(&self) -> Vec<String> {
        let line = |(path, (_, target)): (&String, &(_, Option<String>))| match target {
            Some(target) => format!("{path} -> {target}"),
            None => path.clone(),
        };
        self.entries.iter().map(line).collect()
    }
}

#[test]
fn a_folder_keeps_modes_links_and_times_and_archives_the_same_again() {
    let host = Host::new();
    host.script("@/in/b", "text");
    host.link("@/a", "../nowhere");
    let time = SystemTime::UNIX_EPOCH + Duration::from_secs(1_000_000);
    File::open(host.place("@/in/b"))
        .unwrap()
        .set_modified(time)
        .unwrap();

    let guest = host.assemble(&["@"], "true").unwrap();
    assert_eq!(
        guest.listing(),
        ["@", "@/a -> ../nowhere", "@/in", "@/in/b"],
        "the store is left out"
    );
    let header = &guest.entries["@/in/b"].0;
    assert_eq!(
        (
            header.mode().unwrap(),
            header.mtime().unwrap(),
            header.uid().unwrap()
        ),
        (0o751, 1_000_000, 0)
    );
    assert_eq!(host.assemble(&["@"], "true").unwrap().job, guest.job);
    assert_eq!(
        host.assemble(&["@/in:/", "@/in/b:/opt/"], "true")
            .unwrap()
            .listing(),
        ["/b", "/opt/b"]
    );
}

#[test]
fn a_program_behind_links_brings_its_libraries_and_loader() {
    let host = Host::new();
    host.elf("@/ld.so", "-shared");
    host.elf("@/deep/libdeep.so", "-shared");
    host.elf(
        "@/usr/lib/liba.so.1.2",
        "-shared -Wl,-soname,liba.so.1 -L@/deep -ldeep",
    );
    host.link("@/usr/lib/liba.so.1", "liba.so.1.2");
    let flags =
        "-Wl,-I@/ld.so,--disable-new-dtags,-rpath,$ORIGIN/../lib:@/deep @/usr/lib/liba.so.1";
    host.elf("@/usr/bin/tool3.11", flags);
    host.link("@/usr/bin/tool", "tool3.11");
    host.link("@/bin", "usr/bin");

    let guest = host.assemble(&[], "@/bin/tool").unwrap();
    let expected = [
        "@/bin/tool -> @/usr/bin/tool3.11",
        "@/deep/libdeep.so",
        "@/ld.so",
        "@/usr/bin/tool3.11",
        "@/usr/lib/liba.so.1 -> @/usr/lib/liba.so.1.2",
        "@/usr/lib/liba.so.1.2",
    ];
    assert_eq!(guest.listing(), expected);
    assert_eq!(
        (guest.description.archives.len(), &guest.description.program),
        (4, &None)
    );

    let moved = host
        .assemble(&["@/bin/tool:/opt/bin/tool"], "/opt/bin/tool")
        .unwrap();
    assert!(
        moved
            .listing()
            .contains(&"/opt/lib/liba.so.1 -> @/usr/lib/liba.so.1.2".into())
    );
    let shared = |guest: &Guest| {
        guest
            .job
            .archives
            .iter()
            .find(|(path, _)| path.ends_with("libdeep.so"))
            .cloned()
    };
    assert_eq!(shared(&moved).unwrap(), shared(&guest).unwrap());
}

#[test]
fn a_plugin_in_a_folder_brings_configured_libraries_of_its_own_abi() {
    let host = Host::new();
    host.script(
        "@/ld.so.conf",
        "# a loop\ninclude ld.so.conf conf.d/*.conf\n",
    );
    host.script("@/conf.d/both.conf", "@/64\n@/32 # old\n");
    host.elf("@/64/libx.so", "-shared");
    host.elf("@/32/libx.so", "-shared -m32");
    host.elf("@/app/plugin.so", "-shared -m32 -L@/32 -lx");

    let listing = host.assemble(&["@/app"], "true").unwrap().listing();
    assert!(
        listing[0].contains("/lib") && listing[0].ends_with("/libx.so -> @/32/libx.so"),
        "{listing:?}"
    );
    assert_eq!(listing[1..], ["@/32/libx.so", "@/app", "@/app/plugin.so"]);
}

#[test]
fn a_copied_library_wins_over_the_hosts() {
    let host = Host::new();
    host.elf("@/lib/libx.so", "-shared");
    host.elf("@/mine.so", "-shared");
    host.elf("@/user.so", "-shared -L@/lib -lx -Wl,-rpath,@/lib");
    let guest = host
        .assemble(&["@/user.so", "@/mine.so:@/lib/libx.so"], "true")
        .unwrap();
    assert_eq!(guest.job.archives.len(), 2);
}

#[test]
fn a_script_brings_the_interpreter_that_the_guest_lacks() {
    let host = Host::new();
    host.script("@/path/snake", "#!/bin/sh\n");
    host.script("@/path/ouroboros", "#!/usr/bin/env ouroboros\n");
    host.script("@/direct", "#! @/path/snake -u\n");
    host.script("@/in/by-name", "#!/usr/bin/env -S A=b snake -u\n");
    let listing = |copies, command| host.assemble(copies, command).unwrap().listing();

    assert_eq!(listing(&[], "@/direct"), ["@/direct", "@/path/snake"]);
    assert_eq!(
        listing(&[], "@/in/by-name"),
        [
            "/usr/local/bin/snake -> @/path/snake",
            "@/in/by-name",
            "@/path/snake"
        ]
    );
    assert_eq!(listing(&["@/in"], "true"), ["@/in", "@/in/by-name"]);
    assert_eq!(listing(&[], "ouroboros").len(), 2);
}

#[test]
fn a_bare_name_is_the_guests_before_it_is_the_hosts() {
    let host = Host::new();
    for name in ["@/path/true", "@/path/tool", "@/mine"] {
        host.script(name, "");
    }
    assert!(host.assemble(&[], "true").unwrap().entries.is_empty());
    assert!(
        host.assemble(&[], "unknown")
            .unwrap()
            .description
            .fallback
            .is_none()
    );
    assert_eq!(
        host.assemble(&["@/mine:/bin/tool"], "tool")
            .unwrap()
            .job
            .archives
            .len(),
        1
    );
    assert_eq!(
        host.assemble(&["@/mine:/work/run"], "./run")
            .unwrap()
            .listing(),
        ["/work/run"]
    );

    let Description {
        archives, fallback, ..
    } = host.assemble(&["@/mine"], "tool").unwrap().description;
    let fallback = fallback.unwrap();
    assert_eq!(
        (archives.len(), fallback.archives.len(), fallback.program),
        (1, 1, host.expand("@/path/tool").into())
    );
}

#[test]
fn only_copies_replace_the_files_of_an_image() {
    let host = Host::new();
    host.elf("@/lib/libx.so.1.2", "-shared -Wl,-soname,libx.so.1");
    host.link("@/lib/libx.so.1", "libx.so.1.2");
    host.elf("@/tool", "-shared -Wl,-rpath,@/lib @/lib/libx.so.1");
    let provided = |archives: &[Archive]| {
        archives
            .iter()
            .map(|one| one.provides.concat())
            .collect::<Vec<_>>()
    };
    let [tool, library] = ["@/tool", "@/lib/libx.so.1"].map(|path| host.expand(path).into_bytes());

    let copied = host
        .assemble_for(Root::Disk, &["@/tool"], "@/tool")
        .unwrap()
        .description;
    assert_eq!(provided(&copied.archives), [Vec::new(), library.clone()]);
    assert!(copied.fallback.is_none());

    let named = host
        .assemble_for(Root::Disk, &[], "@/tool")
        .unwrap()
        .description;
    assert!(named.archives.is_empty() && named.program.is_none());
    assert_eq!(provided(&named.fallback.unwrap().archives), [tool, library]);
}

#[test]
fn what_cannot_be_copied_is_named() {
    let host = Host::new();
    let _socket = UnixListener::bind(host.place("@/in/socket")).unwrap();
    for (copy, complaint) in [
        ("@/absent", "@/absent into the guest: No such file"),
        ("@/in", "@/in/socket into the guest, as it is a socket"),
        (
            "/dev/null:/null",
            "/dev/null into the guest, as it is a device",
        ),
        ("/proc/version", "/proc/version changed size"),
    ] {
        let message = host.assemble(&[copy], "true").err().unwrap().to_string();
        assert!(message.contains(&host.expand(complaint)), "{message}");
    }
}

#[test]
fn a_damaged_program_is_copied_as_it_is() {
    let host = Host::new();
    host.elf("@/whole", "-shared -lc");
    let whole = fs::read(host.place("@/whole")).unwrap();
    for length in [5, 70, 600] {
        fs::write(host.place("@/part"), &whole[..length]).unwrap();
        assert_eq!(
            host.assemble(&["@/part"], "true").unwrap().listing(),
            ["@/part"]
        );
    }
}

#[test]
fn only_a_kernel_module_is_patched() {
    let host = Host::new();
    host.script("@/clock.s", "rdtsc; ret\n");
    host.elf("@/clock.o", "-r -znoexecstack @/clock.s");
    let original = fs::read(host.place("@/clock.o")).unwrap();
    let patched = reprise_linux::shim::patch_module(&original).unwrap();
    for (copy, expected) in [
        ("@/clock.o:/clock.ko", patched),
        ("@/clock.o:/clock.o", original),
    ] {
        let (_, id) = host.assemble(&[copy], "true").unwrap().job.archives[0];
        let archive = Store::at(host.expand("@/store")).get(id).unwrap();
        assert!(
            archive[size_of::<tar::Header>()..].starts_with(&expected),
            "{copy}"
        );
    }
}

//! Images for `--rootfs`.

#[path = "../../../guest/tests/import/archives.rs"]
mod archives;

use std::fs;
use std::process::Command;
use std::sync::LazyLock;

use reprise_apt::Apt;
use reprise_store::Store;

pub use self::archives::{Container, Layout, Tar};
use super::cli::HOME;
use super::{lasting, text};

/// redis-server is a link to this, which comes in redis-tools and so without a service.
const REDIS: &str = "/usr/bin/redis-check-rdb";

const NGINX_CONF: &str = "\
pid /run/nginx.pid;
events { worker_connections 1024; }
http {
    access_log off;
    server { listen 80; root /var/www; }
}
";

/// A root with busybox's commands in /bin, and the users root, www (33) and nobody.
pub fn busybox() -> Tar {
    let store = Store::at(&*HOME);
    let busybox = store.get(store.name("busybox").unwrap().unwrap()).unwrap();
    let passwd = "root:x:0:0::/root:/bin/sh\nwww:x:33:33::/var/www:/bin/sh\nnobody:x:65534:65534::/:/bin/sh\n";
    let tar = Tar::new()
        .file("bin/busybox", &busybox)
        .file("etc/passwd", passwd)
        .file("etc/group", "root:x:0:\nwww:x:33:\nnogroup:x:65534:\n")
        .folder("tmp", 0o1777);
    let commands = "sh awk cat chmod dd df echo env false grep head httpd id kill ls md5sum mkdir mv nc ps pwd rm \
                    sed seq sleep stat sync touch true wc wget";
    commands.split(' ').fold(tar, |tar, command| {
        tar.symlink(&format!("bin/{command}"), "busybox")
    })
}

/// A Docker archive of [`busybox`], with no command of its own.
pub fn container() -> Vec<u8> {
    Container::of([busybox()]).docker()
}

/// The path of a tar that adds Debian's `nginx`, `redis-server` and `redis-cli` to [`busybox`].
/// nginx serves /var/www on port 80, and its index.html says "served by nginx".
pub fn services() -> &'static str {
    static PATH: LazyLock<String> = LazyLock::new(|| {
        let bytes = services_tar();
        let path = lasting("images").join("services.tar");
        // Left alone, it is not converted again.
        if !fs::read(&path).is_ok_and(|old| old == bytes) {
            fs::write(&path, bytes).unwrap();
        }
        path.to_str().unwrap().into()
    });
    &PATH
}

fn services_tar() -> Vec<u8> {
    // Installing nginx would start it.
    let nginx = lasting("images").join("nginx");
    if !nginx.exists() {
        let (_, program) = Apt::update()
            .unwrap()
            .download("nginx")
            .unwrap()
            .file("sbin", "nginx")
            .unwrap();
        fs::write(&nginx, program).unwrap();
    }
    let programs = [
        ("nginx", nginx.to_str().unwrap()),
        ("redis-server", REDIS),
        ("redis-cli", "/usr/bin/redis-cli"),
    ];
    let ldd = Command::new("ldd")
        .args(programs.map(|(_, path)| path))
        .output()
        .unwrap();
    let listing = text(&ldd.stdout);
    assert!(
        ldd.status.success() && !listing.contains("not found"),
        "{listing}{}",
        text(&ldd.stderr)
    );
    let mut libraries: Vec<_> = listing
        .split_whitespace()
        .filter(|word| word.starts_with("/lib") && !word.ends_with(':'))
        .collect();
    libraries.sort();
    libraries.dedup();

    let mut tar = busybox()
        .file("etc/nginx/nginx.conf", NGINX_CONF)
        .file("var/www/index.html", "served by nginx\n");
    for folder in ["run", "var/lib/nginx", "var/log/nginx"] {
        tar = tar.folder(folder, 0o755);
    }
    for (name, path) in programs {
        tar = tar.file(&format!("usr/bin/{name}"), fs::read(path).unwrap());
    }
    libraries
        .iter()
        .fold(tar, |tar, path| tar.file(path, fs::read(path).unwrap()))
        .bytes()
}

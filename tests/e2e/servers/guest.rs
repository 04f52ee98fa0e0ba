//! A guest that has Debian's packages of all the servers, set up and stopped.

use std::fs::{self, File};
use std::sync::LazyLock;

use walkdir::WalkDir;

use crate::support::cli::User;
use crate::support::{lasting, project};

const PACKAGES: &str = "apache2,nginx,php-fpm,lighttpd,redis-server,postgresql,logrotate,procps";

/// One whose store has the guest. It is apart from the other tests' store, since it is large.
pub fn user() -> User {
    User::with_store(&lasting("servers").join("store"))
}

/// The guest's name for `record --from`. It changes with the fixtures.
pub static NAME: LazyLock<String> = LazyLock::new(|| {
    let fixtures = project("tests/guests/servers");
    let mut hasher = blake3::Hasher::new();
    for entry in WalkDir::new(&fixtures).sort_by_file_name() {
        hasher.update(&fs::read(entry.unwrap().path()).unwrap_or_default());
    }
    let name = format!("servers-{}", &hasher.finalize().to_hex()[..8]);
    let marker = lasting("servers").join(&name);
    if !marker.exists() {
        let debian = xtask::debian::archive("servers", PACKAGES).unwrap();
        let root = format!("--rootfs={}", debian.display());
        let copy = format!("--copy={}:/fixtures", fixtures.display());
        let options = ["--force", "--engine=emu", "--workdir=/", &root, &copy];
        let command = ["--", "sh", "/fixtures/set-up.sh"];
        user()
            .run(&[&["prepare", &name], &options[..], &command].concat())
            .expect(0);
        File::create(marker).unwrap();
    }
    name
});

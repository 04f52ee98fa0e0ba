//! Whatever can hold a guest's data is private to its owner, unless it is in a team's folder.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use walkdir::WalkDir;

use crate::support::cli::{Ran, User};
use crate::support::service::{Service, client, under};
use crate::support::{decree, images};

/// All that is beneath a folder, with its permissions.
fn modes(folder: &Path) -> Vec<(PathBuf, u32)> {
    let entries = WalkDir::new(folder)
        .min_depth(1)
        .into_iter()
        .map(Result::unwrap);
    entries
        .map(|entry| {
            (
                entry.path().into(),
                entry.path().symlink_metadata().unwrap().mode() & 0o777,
            )
        })
        .collect()
}

/// Makes every kind of file in the folder `out`, under this umask. Returns them, and those of the
/// store.
fn make_everything(user: &User, umask: &str) -> Vec<(PathBuf, u32)> {
    let shell = ["sh", "-c", &format!("umask {umask}; exec \"$@\""), "sh"];
    let command = |words: &str| under(&shell, &user.command(&Vec::from_iter(words.split(' '))));
    user.write("key", "a secret");
    user.write("root.tar", images::busybox().bytes());
    user.write(
        "poll.xml",
        "<pov><cbid>any</cbid><replay><write><data>x</data></write></replay></pov>",
    );
    // Only a model that has something to weigh makes a trust file.
    user.write(
        "model.toml",
        "program = '/reprise/busybox'\n[[component]]\nname = 'all'\nallow = ['read **', 'listen *']\n\
         [[resource]]\nname = 'page'\nkind = 'file'\npath = '/etc/hosts'\ngood = 'key'",
    );
    let service = Service::start(command(
        "record --engine emu -o out/web.trace -p 0:80/tcp -- httpd -f -h /etc",
    ));
    client("curl", &["-s", &service.url("/hosts")]);
    service.stop();
    for words in [
        "record --engine emu -o out/run.trace --copy key:/key -- cp /key /tmp/key",
        "prepare mine --engine emu --rootfs root.tar -- true",
        "record --engine emu -o out/part.trace --rotate-every 10 --from mine -- true",
        "replay --checkpoints 0.001 out/run.trace",
        "branch out/run.trace --at 1000 -o out/branch.trace",
        "pack out/run.trace -o out/pack.trace",
        "export pcap out/web.trace -o out/web.pcapng",
        "export memory out/pack.trace -o out/core",
        "export symbols out/run.trace -o out/symbols.json",
        "export files out/run.trace -o out/files",
        "export listfile out/run.trace out/web.trace -o out/lists",
        "analyze out/run.trace -a coverage -o out/coverage",
        "analyze out/run.trace --db out/event.db",
        "report --db out/event.db -o out/event.html",
        "model baseline out/web.trace -o out/normal.json",
        "model learn out/web.trace -o out/model.toml",
        "diagnose out/web.trace --model model.toml --trust out/model.trust",
        "debug out/run.trace -- -batch -ex=monitor\tbookmark\there",
        &format!(
            "cgc poll --engine emu --cb {} --xml poll.xml -o out/polls",
            decree::program("echo")
        ),
    ] {
        Ran::from(command(words).output().unwrap()).expect(0);
    }
    let made = [modes(&user.path("out")), modes(&user.home)].concat();
    for wanted in [
        "run.trace.bookmarks",
        "model.trust",
        "polls/poll.trace",
        "run/0001-key",
        "cache/indexes/",
    ] {
        assert!(
            made.iter()
                .any(|(path, _)| path.to_str().unwrap().contains(wanted)),
            "no {wanted}"
        );
    }
    made
}

#[test]
fn all_is_private_whatever_the_umask() {
    let user = User::with_own_store();
    fs::create_dir(user.path("out")).unwrap();
    for (path, mode) in make_everything(&user, "000") {
        assert_eq!(mode & 0o077, 0, "{path:?}");
    }
}

#[test]
fn a_teams_folders_share_all_with_that_team_alone() {
    let user = User::with_own_store();
    fs::create_dir(user.path("out")).unwrap();
    // As the manual says.
    let script = r#"chmod -R g=u,o= "$@"; find "$@" -type d -exec chmod g+s {} +"#;
    client(
        "sh",
        &[
            "-ec",
            script,
            "sh",
            user.home.to_str().unwrap(),
            user.path("out").to_str().unwrap(),
        ],
    );
    for (path, mode) in make_everything(&user, "077") {
        assert_eq!((mode >> 3 & 7, mode & 7), (mode >> 6, 0), "{path:?}");
    }
    user.run(&["keygen", "-o", "out/key"]).expect(0);
    assert_eq!(
        ["out/key", "out/key.pub"].map(|name| user.path(name).metadata().unwrap().mode() & 0o777),
        [0o600, 0o644]
    );
}

#[test]
fn an_open_store_is_closed_by_its_first_use_and_other_files_are_left_alone() {
    for is_shared_folder in [false, true] {
        let user = User::stranger();
        for name in ["images/0123", "names/busybox", "cache/indexes/4567"] {
            user.write(&format!("store/{name}"), "old");
        }
        if is_shared_folder {
            user.write("store/notes", "not Reprise's");
        }
        client("chmod", &["-R", "a+rX", user.home.to_str().unwrap()]);
        fs::set_permissions(
            user.path("store/images/0123"),
            Permissions::from_mode(0o444),
        )
        .unwrap();

        user.run(&["store"]).expect(0);
        let open = modes(&user.path(""))
            .into_iter()
            .filter(|(_, mode)| mode & 0o077 != 0)
            .map(|(path, _)| path);
        let others = [user.home.clone(), user.path("store/notes")];
        assert_eq!(
            Vec::from_iter(open),
            if is_shared_folder { &others[..] } else { &[] }
        );
        assert_eq!(
            user.path("store/images/0123").metadata().unwrap().mode() & 0o777,
            0o400
        );
    }
}

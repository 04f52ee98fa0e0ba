//! `reprise keygen`, `pack --sign` and `verify`.

use std::os::unix::fs::PermissionsExt;

use reprise_schema::{Entry, Kind};

use crate::support::cli::User;
use crate::support::service::client;
use crate::support::{project, text, traces};

/// Has `key`, and a signed pack of a sample in `signed.trace`.
fn signer() -> User {
    let user = User::with_store(&project("traces/store"));
    user.run(&["keygen", "-o", "key"]).expect(0);
    user.run(&[
        "pack",
        project("traces/kvm-intel.trace").to_str().unwrap(),
        "-o",
        "signed.trace",
        "--sign",
        "key",
    ])
    .expect(0);
    user
}

/// Each of these files must fail.
fn all_fail(user: &User, files: impl Iterator<Item = Vec<u8>>) -> usize {
    let names: Vec<_> = files
        .zip(0..)
        .map(|(bytes, number)| {
            let name = format!("{number}.damaged");
            user.write(&name, bytes);
            name
        })
        .collect();
    let arguments: Vec<_> = ["verify", "--json"]
        .into_iter()
        .chain(names.iter().map(String::as_str))
        .collect();
    let results = user.run(&arguments).expect(1).json_lines();
    assert!(
        results.len() == names.len() && results.iter().all(|result| result["verified"] == false),
        "{results:?}"
    );
    names.len()
}

#[test]
fn every_kind_of_damage_is_caught() {
    let user = User::new();
    let mut random = fastrand::Rng::with_seed(1);
    user.record(&["--keyframes", "0.1"], &["sleep", "0.3"])
        .expect(0);
    for file in [user.read("run.trace"), signer().read("signed.trace")] {
        user.write("sound.trace", &file);
        user.run(&["verify", "sound.trace"]).expect(0);
        let places: Vec<_> = (0..32)
            .chain(std::iter::repeat_with(|| random.usize(..file.len())).take(1000))
            .collect();
        let changed = places
            .into_iter()
            .map(|at| [&file[..at], &[file[at] ^ random.u8(1..)], &file[at + 1..]].concat());
        let frames = traces::frames(&file);
        assert!(frames.len() >= 4);
        let without = frames
            .iter()
            .map(|frame| [&file[..frame.start], &file[frame.end..]].concat());
        let swapped = frames.windows(2).map(|pair| {
            [
                &file[..pair[0].start],
                &file[pair[1].clone()],
                &file[pair[0].clone()],
                &file[pair[1].end..],
            ]
            .concat()
        });
        let cut = frames
            .iter()
            .flat_map(|frame| [frame.start, frame.start + 3, frame.end - 1])
            .map(|end| file[..end].into());
        let longer = [[&file[..], &[0]].concat()];
        println!(
            "caught {} damaged files",
            all_fail(
                &user,
                changed
                    .chain(without)
                    .chain(swapped)
                    .chain(cut)
                    .chain(longer)
            )
        );
    }
}

#[test]
fn a_signature_binds_a_pack_to_its_key() {
    let user = signer();
    assert_eq!(
        user.path("key").metadata().unwrap().permissions().mode() & 0o077,
        0
    );
    user.run(&["keygen", "-o", "key"]).expect(2).says("--force");
    assert!(
        user.run(&["verify", "signed.trace", "--key", "key.pub"])
            .expect(0)
            .text()
            .contains("by the given key")
    );
    assert!(
        user.run(&["verify", "signed.trace"])
            .expect(0)
            .text()
            .contains("give --key")
    );

    traces::rewrite(
        &user.path("signed.trace"),
        &user.path("forged.trace"),
        |entries| {
            entries.retain(
            |entry| !matches!(entry, Entry::Event(event) if matches!(event.kind, Kind::Input { .. })),
        );
        },
    );
    user.run(&["verify", "forged.trace"])
        .expect(1)
        .says("signature does not match");
    user.run(&["pack", "signed.trace", "-o", "unsigned.trace"])
        .expect(0);
    user.run(&["verify", "unsigned.trace", "--key", "key.pub"])
        .expect(1)
        .says("not signed");

    // OpenSSL reads our keys, and we read its, also as they come back from a Windows editor.
    let [key, other] = ["key", "other"].map(|name| user.path(name).to_str().unwrap().to_owned());
    assert_eq!(
        client("openssl", &["pkey", "-pubout", "-in", &key]).stdout,
        user.read("key.pub")
    );
    client(
        "openssl",
        &["genpkey", "-algorithm", "ed25519", "-out", &other],
    );
    user.write(
        "other",
        format!(
            "\u{feff}\r\n{}\r\n",
            text(&user.read("other")).replace('\n', "\r\n")
        ),
    );
    user.run(&[
        "pack",
        "signed.trace",
        "-o",
        "theirs.trace",
        "--sign",
        "other",
    ])
    .expect(0);
    user.run(&["verify", "theirs.trace", "--key", "key.pub"])
        .expect(1)
        .says("another key");
    user.run(&["pack", "signed.trace", "-o", "none", "--sign", "key.pub"])
        .expect(2)
        .says("needs the private key");
    user.run(&["verify", "signed.trace", "--key", "signed.trace"])
        .expect(2)
        .says("as a key");
}

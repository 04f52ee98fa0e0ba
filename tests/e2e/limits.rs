//! Input beyond a stated limit is refused with that limit, under a cap of 1 GB. `--nocapture` shows
//! how soon.

use std::fs::{self, File};
use std::io::{self, Read};
use std::time::Instant;

use reprise_schema::{Entry, Pages};

use crate::support::cli::{Ran, User};
use crate::support::images::{self, Container, Tar};
use crate::support::service::{client, under};
use crate::support::{decree, project, traces};

const RECORD: &str = "record --engine=emu -o out.trace";

impl User {
    /// Bad input has the status 2, or from `record` 125.
    #[track_caller]
    fn refuses(&self, words: &str, why: &str) {
        self.ends(
            words,
            if words.starts_with("record") { 125 } else { 2 },
            why,
        );
    }

    #[track_caller]
    fn ends(&self, words: &str, status: i32, why: &str) {
        let command = self.command(&Vec::from_iter(words.split(' ')));
        let mut capped = under(&["prlimit", "--data=1000000000"], &command);
        let start = Instant::now();
        let ran = Ran::from(capped.output().unwrap());
        let said = ran.text() + &ran.stderr;
        println!(
            "{:6.2} s  {words:.70}: {:.200}",
            start.elapsed().as_secs_f64(),
            said.trim()
        );
        assert!(
            ran.status == Some(status) && said.contains(why),
            "{words:.200}: {:?}\n{said:.2000}",
            ran.status
        );
    }

    /// A file that begins so, and takes no more room than that.
    fn sparse(&self, name: &str, start: &[u8], size: u64) {
        self.write(name, start);
        File::options()
            .write(true)
            .open(self.path(name))
            .unwrap()
            .set_len(size)
            .unwrap();
    }
}

fn zeros(length: u64) -> Vec<u8> {
    zstd::encode_all(io::repeat(0).take(length), 1).unwrap()
}

#[test]
fn of_files() {
    let user = User::new();
    user.record(&[], &["true"]).expect(0);
    user.copy_echo();
    user.sparse("huge", b"", 1 << 40);
    for (words, mebibytes) in [
        ("analyze run.trace --policy FILE", 1),
        ("analyze run.trace -a strings --find-file FILE", 1),
        ("analyze run.trace -a behavior --model FILE", 1),
        ("analyze run.trace -a intrusion --baseline FILE", 256),
        ("verify run.trace --key FILE", 1),
        ("cgc throw -o out.trace --cb FILE --pov echo", 128),
        ("cgc throw -o out.trace --cb echo --pov FILE", 128),
        ("cgc throw -o out.trace --cb echo --pov echo --ids FILE", 1),
        ("score cqe FILE", 256),
    ] {
        for file in ["huge", "/dev/zero"] {
            user.refuses(
                &words.replace("FILE", file),
                &format!("limit of {mebibytes} MiB"),
            );
        }
    }
    user.refuses(&format!("{RECORD} --kernel huge true"), "limit of 1024 MiB");
    user.refuses(&format!("{RECORD} --initrd huge true"), "limit of 1024 MiB");
    user.refuses(&format!("{RECORD} --copy huge true"), "--memory");
    user.sparse("run.trace.bookmarks", b"", 9 << 20);
    user.refuses("pack run.trace -o out.trace", "limit of 8 MiB");
    user.refuses("analyze run.trace -a syscalls -s 1048577", "1048576");
    user.refuses(
        &format!("analyze run.trace -a strings --find {}", "x".repeat(257)),
        "256",
    );
}

#[test]
fn of_the_machine() {
    let user = User::new();
    user.refuses(&format!("{RECORD} --memory 65G true"), "to 64G");
    user.refuses(&format!("{RECORD} --memory 3M true"), "from 4M");
    user.refuses(
        &format!("{RECORD} --append {} true", "x".repeat(2047)),
        "2047",
    );

    let mut kernel = vec![0; 1024];
    let payload = [zeros(257 << 20), vec![0; 4]].concat();
    kernel[0x1f1] = 1;
    kernel[0x202..][..4].copy_from_slice(b"HdrS");
    kernel[0x24c..][..4].copy_from_slice(&(payload.len() as u32).to_le_bytes());
    user.write("bomb", [kernel, payload].concat());
    user.refuses(&format!("{RECORD} --kernel bomb true"), "limit of 256 MiB");
}

#[test]
fn of_a_trace() {
    let user = User::new();
    let preamble = &fs::read(project("traces/emu.trace")).unwrap()[..12];
    let framed = |length: u32, body: &[u8]| {
        let check = blake3::keyed_hash(blake3::hash(preamble).as_bytes(), body);
        [
            preamble,
            &length.to_le_bytes(),
            &(!length).to_le_bytes(),
            body,
            &check.as_bytes()[..16],
        ]
        .concat()
    };
    let bomb = zeros(2 << 30);
    user.write("bomb", framed(bomb.len() as u32, &bomb));
    user.sparse("long", &framed(u32::MAX, &[]), 5 << 30);
    user.refuses("replay bomb", "16 MiB");
    user.refuses("replay long", "16 MiB");
}

#[test]
fn of_the_temporary_folder() {
    let user = User::new();
    user.write("root.tar", images::busybox().bytes());
    let script = "seq 4096 >/a; for i in $(seq 13); do cat /a /a >/b; mv /b /a; done; sync";
    user.record(&["--rootfs", "root.tar"], &["sh", "-c", script])
        .expect(0);
    user.run(&["pack", "run.trace", "-o", "writes"]).expect(0);
    traces::rewrite(&user.path("writes"), &user.path("holds"), |entries| {
        let place = entries
            .iter()
            .position(|entry| matches!(entry, Entry::Keyframe(_)))
            .unwrap();
        let Entry::Keyframe(keyframe) = &mut entries[place] else {
            unreachable!()
        };
        keyframe.pages += 40 * 1024;
        let pages = |frame: u32| {
            let numbers = Vec::from_iter((frame << 10..).take(1024));
            Entry::Pages(Pages {
                volume: 1,
                contents: vec![1; numbers.len() * 4096],
                numbers,
            })
        };
        entries.splice(place + 1..place + 1, (100..140).map(pages));
    });
    for pack in ["writes", "holds"] {
        let replay = user
            .command(&["replay", "--no-index", pack])
            .env("REPRISE_TEMP_BUDGET", "100")
            .output();
        Ran::from(replay.unwrap())
            .expect(2)
            .says("limit of 100 MiB")
            .says("REPRISE_TEMP_BUDGET");
    }
    user.run(&["replay", "--no-index", "writes"]).expect(0);
}

#[test]
fn of_images() {
    let user = User::new();
    let refuses = |image: Vec<u8>, why: &str| {
        user.write("image", image);
        user.refuses(&format!("{RECORD} --rootfs image true"), why);
    };
    let sized = |size| {
        Tar::new().entry(tar::EntryType::Regular, "big", b"", |header| {
            header.set_size(size)
        })
    };
    refuses(sized(65 << 30).bytes(), "64 GiB");
    refuses(Tar::new().file(&"folder/".repeat(600), "").bytes(), "4096");
    refuses(
        Tar::new()
            .pax("SCHILY.xattr.user.big", [0; 5000])
            .file("file", "")
            .bytes(),
        "xattr",
    );
    refuses(
        Tar::new()
            .pax("comment", vec![0; 2 << 20])
            .file("file", "")
            .bytes(),
        "1 MiB of headers",
    );
    let execution = serde_json::json!({ "Cmd": ["x".repeat(5 << 20)] });
    refuses(
        Container {
            execution,
            ..Container::of([Tar::new().file("file", "")])
        }
        .docker(),
        "4 MiB",
    );
    let hollow = |header: &mut tar::Header| header.as_gnu_mut().unwrap().set_real_size(9 << 40);
    refuses(
        Tar::new()
            .entry(tar::EntryType::GNUSparse, "holes", b"", hollow)
            .bytes(),
        "8 TiB",
    );
    let deep = |tar: Tar, number| tar.file(&format!("{number}/{}file", "a/".repeat(999)), "");
    refuses((0..200).fold(Tar::new(), deep).bytes(), "too many entries");

    let disk = user.path("disk");
    client(
        "/sbin/mke2fs",
        &[
            "-qt",
            "ext4",
            "-O",
            "^has_journal",
            "-T",
            "largefile4",
            disk.to_str().unwrap(),
            "65G",
        ],
    );
    user.refuses(&format!("{RECORD} --rootfs disk true"), "64 GiB");
}

impl User {
    fn copy_echo(&self) {
        fs::copy(decree::program("echo"), self.path("echo")).unwrap();
    }
}

#[test]
fn of_a_session() {
    let user = User::new();
    user.copy_echo();
    user.refuses(
        &format!(
            "cgc throw -o out.trace --pov echo --cb{}",
            " echo".repeat(33)
        ),
        "32",
    );
    let mut swollen = user.read("echo");
    let table = u32::from_le_bytes(*swollen[28..].first_chunk().unwrap()) as usize;
    let load = (table..)
        .step_by(32)
        .find(|&entry| swollen[entry] == 1)
        .unwrap();
    // Above the flag page, where there is room.
    swollen[load + 11] = 0x50;
    swollen[load + 20..][..4].copy_from_slice(&(1025_u32 << 20).to_le_bytes());
    user.write("swollen", swollen);
    user.refuses("cgc throw -o out.trace --pov echo --cb swollen", "1 GiB");

    let poll = |actions: &str, status, why| {
        user.write(
            "poll.xml",
            format!("<pov><cbid>echo</cbid><replay>{actions}</replay></pov>"),
        );
        user.ends(
            "cgc poll --engine=emu -j1 --memory=128M --cb echo --xml poll.xml",
            status,
            why,
        );
    };
    let read = |pattern: &str| {
        format!("<read><length>0</length><match><pcre>{pattern}</pcre></match></read>")
    };
    poll(&" ".repeat(65 << 20), 2, "64 MiB");
    poll(&"<a/>".repeat(2_000_001), 2, "2000000");
    poll(&read(&"a".repeat(65 << 10)), 2, "64 KiB");
    poll(&read("(a{999}){999}"), 2, "4 MiB");
    poll(
        &String::from_iter((0..300).map(|it| read(&format!("{it}(a{{999}}){{50}}")))),
        2,
        "64 MiB",
    );
    poll("<read><length>67108865</length></read>", 1, "64 MiB");
    let echoed = format!("<write><data>{}\\n</data></write>", "a".repeat(25_000));
    poll(
        &(echoed + &read("(a{999}){50}").replace(">0<", ">25000<")),
        1,
        "1073741824 steps",
    );
    let doubling = "<decl><var>v</var><value><var>v</var><var>v</var></value></decl>";
    let doubled = |times| {
        format!(
            "<decl><var>v</var><value><data>x</data></value></decl>{}",
            doubling.repeat(times)
        )
    };
    poll(&doubled(30), 1, "256 MiB");
    poll(
        &format!(
            "{}<write>{}</write>",
            doubled(20),
            "<var>v</var>".repeat(65)
        ),
        1,
        "64 MiB each way",
    );

    let rules = |options: &str, count, why| {
        user.write("rules", format!("alert ({options})\n").repeat(count));
        user.refuses(
            "cgc throw -o out.trace --cb echo --pov echo --ids rules",
            why,
        );
    };
    rules(
        &format!("name:\"{}\"; skip:1;", "x".repeat(1025)),
        1,
        "1024",
    );
    rules(
        &format!("name:\"x\";{}", " skip:1;".repeat(1001)),
        1,
        "1000",
    );
    rules("name:\"x\"; regex:\"(a{999}){999}\";", 1, "1 MiB");
    rules("name:\"x\"; regex:\"(a{999}){9}\";", 1000, "16 MiB");
}

#[test]
fn of_models_and_scores() {
    let user = User::new();
    let model = |parts: &str, why| {
        user.write(
            "model",
            format!("program = '/p'\n[[component]]\nname = 'p'\n{parts}"),
        );
        user.refuses("diagnose run.trace --model model", why);
    };
    user.record(&[], &["true"]).expect(0);
    model(
        &String::from_iter((0..501).map(|it| format!("[[attack]]\nname = 'a{it}'\n"))),
        "500",
    );
    model(
        "[[data]]\nat = 'x'\nsize = 16777217\nwriters = []",
        "16 MiB",
    );
    model(
        "[[resource]]\nname = 'r'\nkind = 'file'\npath = '/r'\ngood = '/dev/zero'",
        "256 MiB",
    );

    let rows = String::from_iter((0..1001).map(|team| format!("a_1,{team},1,1\n")));
    user.write(
        "teams.csv",
        format!("challenge,team,evaluation,security\n{rows}"),
    );
    user.refuses("score authors teams.csv", "1000");
}

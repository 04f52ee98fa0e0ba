//! The small files that users keep, such as tables of scores, list files, keys and policies.

use std::fs;
use std::path::Path;

use reprise_evidence::{Bookmark, Bookmarks, PrivateKey, PublicKey};
use reprise_guest::parsers::{Abi, Elf, Loader, glibc_libraries};
use reprise_pass::PassInfo;
use reprise_recovery::Trust;
use reprise_score::ids::{Evaluation, Results, Truth};
use reprise_score::{Remarks, authors, cfe, cqe};
use reprise_store::Store;

use crate::parts::{choose, folder_of, join, numbered};
use crate::{Target, options, traces};

/// The first byte chooses a kind. Then each piece is one of that kind's files.
pub const FILES: Target = Target {
    name: "files",
    run: |input| {
        choose(&KINDS, input)
            .is_some_and(|(kind, rest)| (kind.read)(folder_of(kind.names, rest).path()))
    },
    seeds: || {
        let mut seeds = Vec::from_iter(KINDS.iter().map(|kind| vec![join(kind.sample)]));
        let key = PrivateKey::generate().expect("the host has random bytes");
        seeds[0] = key.to_pem().map(Vec::from).into();
        numbered(seeds.into_iter())
    },
};

struct Kind {
    names: &'static [&'static str],
    /// Takes the folder that has those files.
    read: fn(&Path) -> bool,
    sample: &'static [&'static str],
}

const KINDS: [Kind; 14] = [
    Kind {
        names: &["key"],
        read: key,
        // It is made afresh.
        sample: &[],
    },
    Kind {
        names: &["qualifier"],
        read: qualifier,
        sample: &[
            "Results\r\nteam;challenge;passed;size;memory;time;reference;consensus;pov\r\n\
            a;X_1;90%;0,1;0;0.5;1;yes;0\r\n# Late\r\n\"b\";X_1;1;0;-0.1;0;0.5;0;true\r\n",
        ],
    },
    Kind {
        names: &["field", "total"],
        read: field,
        sample: &[
            "team,challenge,evaluation,security,author\na,X_1,1,2,x\nb,X_1,2,0,x\n",
            "team\ta\tb\na\t0\t1,000\nb\t3.0\t0\n",
        ],
    },
    Kind {
        names: &[
            "availability.csv",
            "throws.csv",
            "published-scores.csv",
            "rethrows.csv",
        ],
        read: contest,
        sample: &[
            "round,team,challenge,availability\n1,a,X,1\n1,b,X,0.5\n",
            "round,challenge,thrower,defender,throw,result\n1,X,a,b,1,success\n",
            "round,a,b,perfect\n1,400,50,400\ntotal,400,50,400\n",
            "round,challenge,thrower,defender\n1,X,a,do_nothing\n",
        ],
    },
    Kind {
        names: &["score_data.json"],
        read: contest,
        sample: &[
            r#"{"round":0,"csid_map":{"7":"X"},"rank":[{"team":1,"score":400}],"teams":{
            "1":{"scores":[{"csid":7,"availability":1,"security":2,"evaluation":2}]},
            "2":{"scores":[{"csid":"7","availability":0.5}],
                "pov_results":{"a":{"csid":7,"team":1,"result":"success"}}}}}"#,
        ],
    },
    Kind {
        names: &["truth", "results"],
        read: detection,
        sample: &[
            "1 01/23/1998 16:56:48 00:01:26 telnet 1754 23 192.0.2.1 192.0.2.2 0 -\n2 1 phf\n",
            "id,score\n1,0.25\n2,75%\n3,-1e3\n",
        ],
    },
    Kind {
        names: &["trace", "trace.bookmarks"],
        read: bookmarks,
        sample: &[
            "",
            "{\"name\":\"a\",\"at\":5,\"pid\":1,\"alert\":true,\"note\":\"b\"}\n\n",
        ],
    },
    Kind {
        names: &["trust"],
        read: |folder| Trust::read(&folder.join("trust")).is_ok(),
        sample: &[r#"{"version":1,"resources":{"a":0.5},"traces":{"b":{"a":0}}}"#],
    },
    Kind {
        names: &["policy"],
        read: |folder| takes(reprise_kernel_integrity::PASS, "policy", folder),
        sample: &["watch = [1, 'a']\nforbid = ['b']\n[[allow]]\nprocess = 2\nsymbol = 'c!d'\n"],
    },
    Kind {
        names: &["baseline"],
        read: |folder| takes(reprise_anomaly::intrusion::PASS, "baseline", folder),
        sample: &[
            r#"{"version":1,"services":{"TCP port 80":{"connections":2,"amounts":{},
            "words":{"command":{"counts":{"GET":2},"unkept":0}}}}}"#,
        ],
    },
    Kind {
        names: &["find-file"],
        read: |folder| takes(reprise_listings::strings::PASS, "find-file", folder),
        sample: &["\u{feff}text\r\nHEX: 7f 45\n"],
    },
    Kind {
        names: &["ld.so.conf", "more.conf"],
        read: library_folders,
        sample: &["include m*.conf\n", "/opt/lib # Ours\n"],
    },
    Kind {
        names: &["nsswitch.conf"],
        read: name_services,
        sample: &["hosts: files mdns4 [NOTFOUND=return] dns # a\n"],
    },
    Kind {
        names: &["name"],
        read: store_name,
        sample: &[options::IMAGE],
    },
];

/// The file has the name of the option.
fn takes(pass: PassInfo, option: &str, folder: &Path) -> bool {
    options::takes(pass, option, &folder.join(option).to_string_lossy())
}

fn key(folder: &Path) -> bool {
    let path = folder.join("key");
    let public = PublicKey::read(&path).ok();
    if let Ok(private) = PrivateKey::read(&path) {
        assert_eq!(public, Some(private.public()));
        for pem in private.to_pem() {
            fs::write(&path, pem).unwrap();
            assert_eq!(PublicKey::read(&path).ok(), public);
        }
    }
    public.is_some()
}

fn qualifier(folder: &Path) -> bool {
    let Ok(scores) = cqe::from_file(&folder.join("qualifier")) else {
        return false;
    };
    for teams in scores.groups.values() {
        assert_eq!(teams.len(), scores.teams.len());
        assert!(teams.iter().all(|it| (0.0..=4.0).contains(&it.score())));
    }
    authors::Field::from_scores(scores).is_ok()
}

fn field(folder: &Path) -> bool {
    let Ok(mut field) = authors::Field::from_file(&folder.join("field")) else {
        return false;
    };
    if field.read_total(&folder.join("total")).is_err() {
        return false;
    }
    for teams in field.grid.groups.values() {
        assert!(
            field
                .adjusted(teams)
                .all(|cell| (0.0..=1.0).contains(&cell))
        );
    }
    true
}

fn contest(folder: &Path) -> bool {
    let remarks = &mut Remarks::default();
    let Ok(contest) = cfe::Contest::from_files(&[folder.into()], remarks) else {
        return false;
    };
    let totals = contest.score(remarks).totals();
    assert_eq!(
        totals.iter().max(),
        totals.last(),
        "a team beats the perfect one"
    );
    true
}

fn detection(folder: &Path) -> bool {
    let remarks = &mut Remarks::default();
    let truth = Truth::read(&[folder.join("truth")], remarks);
    let (Ok(truth), Ok(results)) = (truth, Results::from_file(&folder.join("results"))) else {
        return false;
    };
    let Ok(evaluation) = Evaluation::new(&truth, &results, remarks) else {
        return false;
    };
    let curve = evaluation.overall();
    assert!((0.0..=1.0).contains(&curve.area()));
    assert!(
        curve
            .points()
            .is_sorted_by_key(|point| (point.false_alarms, point.detection))
    );
    true
}

/// Adding one must keep all the others.
fn bookmarks(folder: &Path) -> bool {
    let Ok(bookmarks) = Bookmarks::open(&folder.join("trace"), &traces::sample()) else {
        return false;
    };
    let mut expected = bookmarks.all().unwrap();
    let last = Bookmark {
        name: "last".into(),
        at: u64::MAX,
        ..Bookmark::default()
    };
    expected.extend(bookmarks.add(last.clone()).map(|()| last));
    assert_eq!(bookmarks.all().unwrap(), expected);
    true
}

/// The reader follows `include` on the host, so an input may have one, within its own folder.
fn library_folders(folder: &Path) -> bool {
    let texts = ["ld.so.conf", "more.conf"].map(|name| fs::read_to_string(folder.join(name)));
    let lines = texts.iter().flatten().flat_map(|text| text.lines());
    let includes = Vec::from_iter(lines.filter(|line| line.contains("include")));
    // A pattern that begins with a dot may match `..`, and each further one multiplies the work.
    let is_harmless = |line: &&str| match Vec::from_iter(line.split_whitespace())[..] {
        ["include", pattern] => !pattern.starts_with('.') && !pattern.contains('/'),
        _ => false,
    };
    if includes.len() > 1 || !includes.iter().all(is_harmless) {
        return false;
    }
    let loader = Loader::new(&folder.join("ld.so.conf"));
    let folders = Vec::from_iter(loader.system_folders(Abi::Amd64).map(|it| it.host));
    assert!(folders.iter().all(|it| it.is_absolute()));
    folders.contains(&"/opt/lib".into())
}

fn name_services(folder: &Path) -> bool {
    let program = Elf {
        abi: Abi::Amd64,
        interpreter: None,
        needed: Vec::new(),
        imports: vec!["getaddrinfo".into()],
        rpath: None,
        runpath: None,
    };
    let libraries = glibc_libraries(&program, Some(&folder.join("nsswitch.conf")));
    assert!(
        libraries
            .iter()
            .all(|name| !name.as_encoded_bytes().contains(&b'/'))
    );
    libraries.len() > 2
}

fn store_name(folder: &Path) -> bool {
    let store = Store::at(folder);
    fs::create_dir(store.names_folder()).unwrap();
    fs::rename(folder.join("name"), store.name_path("a")).unwrap();
    store.name("a").is_ok() & store.list().is_ok()
}

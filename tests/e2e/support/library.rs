//! Recording and replaying through the libraries, for CPUs and guests that the command line does
//! not offer.

use std::fs::{self, File};
use std::io;
use std::path::Path;
use std::time::Duration;

use reprise_emulator::{Backend, host};
use reprise_guest::{Job, Request, System};
use reprise_linux::{Boot, Kernel};
use reprise_net::{Config, Network};
use reprise_pc::Model;
use reprise_pc::abi::Stream;
use reprise_pc::model::Level;
use reprise_pc::profile::Profile;
use reprise_recorder::{Guest, Recorder, Run, SaveOptions, Streams, World};
use reprise_replayer::{Replayer, Report, Verdict};
use reprise_schema::{Disk, Ending, ImageId, NamedImage, Trace};
use reprise_store::Store;
use serde::{Deserialize, Serialize};

use super::guests;
use crate::serving;

pub fn default_guest(store: &Store) -> Guest {
    Guest::new(System::stored(store).unwrap().expect("the store is filled"))
}

/// The default guest with another kernel.
pub fn guest_with(store: &Store, kernel: &str) -> Guest {
    Guest::new(System::resolve(store, Some(kernel.as_ref()), None, &|_| {}).unwrap())
}

/// A recording to make. It can travel into a rig as JSON.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Order {
    pub name: String,
    pub description: Vec<u8>,
    pub archives: Vec<(String, ImageId)>,
    /// The tiny guest's kernel and snapshot. Without them, it is the default guest.
    pub tiny: Option<(ImageId, ImageId)>,
    /// The path of another kernel for the default guest.
    pub kernel: Option<String>,
    /// A snapshot of the default guest to start from, whichever CPU booted it.
    pub snapshot: Option<ImageId>,
    pub disk: Option<Disk>,
    pub keyframes: Option<Duration>,
    /// How often to rotate. The parts go into one file, one after another.
    pub rotation: Option<Duration>,
    /// How many to make of the guest's web server, if it has one.
    pub requests: usize,
}

impl Order {
    pub fn new(
        name: String,
        Job {
            description,
            archives,
        }: Job,
    ) -> Self {
        Self {
            name,
            description,
            archives,
            ..Self::default()
        }
    }

    /// Runs a shell script, in which each `@NAME` is a program from `tests/guests`.
    pub fn script(store: &Store, name: &str, script: &str) -> Self {
        let programs = script.split(' ').filter_map(|word| word.strip_prefix('@'));
        let copy = |name| format!("{}:/guests/{name}", guests::program(name));
        let command = ["sh", "-c", &script.replace('@', "/guests/")].map(Into::into);
        let request = Request {
            copies: programs.map(|name| copy(name).parse().unwrap()).collect(),
            workdir: "/".into(),
            ..Request::new(command.into())
        };
        Self::new(name.into(), Job::assemble(store, &request).unwrap())
    }

    /// `job` is a word that `tiny.S` knows.
    pub fn tiny(store: &Store, job: &str) -> Self {
        let image = fs::read(guests::tiny_kernel()).unwrap();
        let boot = Boot {
            model: Model::current(Level::V2, &Default::default()),
            kernel: &Kernel::parse(&image).unwrap(),
            initrd: &[],
            command_line: "",
            memory: 4 << 20,
            seed: [0; 32],
        };
        // Its snapshot keeps all of SYSENTER's addresses, as those of the first release did.
        let profile = Profile {
            narrow_sysenter: false,
            ..host::measurement().profile.clone()
        };
        let recorder = Recorder::emulated(store, profile, Backend::Jit);
        let tiny = Some((
            store.put(&image).unwrap(),
            recorder.boot(boot.load().unwrap()).unwrap(),
        ));
        Self {
            name: format!("tiny-{job}"),
            description: job.into(),
            tiny,
            ..Self::default()
        }
    }

    pub fn images(&self) -> impl Iterator<Item = ImageId> {
        let disk = self.disk.iter().map(|disk| disk.image.hash);
        self.archives
            .iter()
            .map(|&(_, id)| id)
            .chain(disk)
            .chain(self.snapshot)
            .chain(self.tiny.into_iter().flat_map(<[_; 2]>::from))
    }

    /// Generous even in a rig.
    pub fn timeout(&self) -> Duration {
        Duration::from_secs(60 + self.requests as u64 / 2)
    }

    /// Leaves `NAME.trace` in `folder`, and what the guest printed in `NAME.out`.
    pub fn record(&self, recorder: &Recorder, folder: &Path) -> Ending {
        let (kernel, snapshot) = match self.tiny {
            Some((hash, snapshot)) => (
                NamedImage {
                    name: "tiny".into(),
                    hash,
                },
                snapshot,
            ),
            None => {
                let guest = match &self.kernel {
                    Some(kernel) => guest_with(recorder.store, kernel),
                    None => default_guest(recorder.store),
                };
                let boot = || recorder.snapshot(&guest, &|_| {}).unwrap();
                (guest.kernel(), self.snapshot.unwrap_or_else(boot))
            }
        };
        let job = Job {
            description: self.description.clone(),
            archives: self.archives.clone(),
        };
        let run = Run {
            snapshot,
            disks: self.disk.iter().cloned().collect(),
            job,
            timeout: Some(self.timeout()),
            kernel,
            command: vec![self.name.clone()],
            metadata: Vec::new(),
        };
        let create = |kind| File::create(folder.join(format!("{}.{kind}", self.name)));
        let mut streams = Streams::new(io::empty(), create("out").unwrap(), io::stderr());
        streams.show_console(io::stderr());
        let ports = serving::PORTS.iter().filter(|_| self.requests > 0);
        let publish = ports
            .map(|port| format!("0:{port}/tcp").parse().unwrap())
            .collect();
        let network = Network::open(&Config {
            publish,
            sinkhole: true,
            ..Config::default()
        })
        .unwrap();
        if let [web, end] = network.published() {
            let addresses = [web.host, end.host];
            let requests = self.requests;
            let responses = create("responses").unwrap();
            std::thread::spawn(move || serving::visit(addresses, requests, responses));
        }
        let saving = SaveOptions {
            keyframes: self.keyframes,
            part_time: self.rotation,
            ..SaveOptions::default()
        };
        let trace = create("trace").unwrap();
        recorder
            .record(run, &mut World::new(streams, network), saving, &mut |_| {
                trace.try_clone()
            })
            .unwrap()
            .ending
    }
}

/// Returns the guest's standard output too.
pub fn replay(replayer: &mut Replayer, trace: &Path) -> (Report, Vec<u8>) {
    let mut output = Vec::new();
    let mut sink = |stream, bytes: &[u8]| {
        output.extend(if stream == Stream::Stdout { bytes } else { &[] });
        Ok(())
    };
    (
        replayer
            .replay(
                &Trace::open(trace).unwrap(),
                std::num::NonZeroUsize::MIN,
                &mut sink,
            )
            .unwrap(),
        output,
    )
}

/// Replays what [`Order::record`] left. It must verify, succeed, and print what it printed then.
pub fn verify(
    replayer: &mut Replayer,
    folder: &Path,
    name: &str,
) -> Result<(Report, String), String> {
    let (report, output) = replay(replayer, &folder.join(format!("{name}.trace")));
    match &report.verdict {
        Verdict::Diverged(divergence) => Err(format!("{name}: {divergence}")),
        Verdict::Verified(Ending::Exited(0))
            if output == fs::read(folder.join(format!("{name}.out"))).unwrap() =>
        {
            Ok((report, super::text(&output)))
        }
        other => Err(format!(
            "{name}: {other:?}, after printing {:?}",
            super::text(&output)
        )),
    }
}

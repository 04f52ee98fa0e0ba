//! What is written reads back, and what is damaged says so.

use std::net::IpAddr;

use std::io::Write;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use reprise_schema::*;

fn header() -> Header {
    let image = NamedImage {
        name: "name".into(),
        hash: ImageId::of(b"image"),
    };
    Header {
        machine: 1,
        model: b"model".into(),
        engine: Engine::Kvm,
        profile: vec![Setting {
            name: "vendor".into(),
            rule: "intel".into(),
            data: vec![1, 2],
        }],
        snapshot: ImageId::of(b"snapshot"),
        archives: vec![image.clone()],
        job: b"job".into(),
        digest_key: [3; 32],
        kernel: image.clone(),
        memory: 4 << 20,
        command: vec!["sh".into(), "é".into()],
        started: 5,
        recorder: "test".into(),
        disks: [6, 7]
            .map(|size| Disk {
                image: image.clone(),
                size,
            })
            .into(),
        pack: None,
        kernel_slide: 7,
        part: 8,
        previous: Some([9; 32]),
        metadata: vec![("team".into(), "7".into())],
        reachable: Some(true),
    }
}

fn proof() -> impl Strategy<Value = Option<Box<Fingerprint>>> {
    let word = prop_oneof![
        any::<u64>().prop_map(Word::Ram),
        any::<u8>().prop_map(Word::Fpu)
    ];
    let witnesses = prop::collection::vec((word, any::<u64>()), 0..=Fingerprint::MAX_WITNESSES);
    (any::<[u64; 16]>(), any::<[u64; 6]>(), witnesses).prop_map(
        |(registers, [ticks, float, system, output, sum, weighted], witnesses)| {
            Some(Box::new(Fingerprint {
                registers,
                ticks,
                float,
                system,
                output,
                memory: MemoryDigest { sum, weighted },
                witnesses,
            }))
        },
    )
}

fn moment(action: impl Strategy<Value = Action>) -> impl Strategy<Value = Kind> {
    let place = prop::sample::select(vec![
        PointKind::Retired,
        PointKind::Synchronous,
        PointKind::Window,
        PointKind::Landmark,
    ]);
    (
        place,
        any::<(u64, u64, u32, u32)>(),
        proof(),
        action,
        any::<[Vec<u8>; 2]>(),
        any::<[Option<(IpAddr, u16)>; 2]>(),
    )
        .prop_map(
            |(place, (count, rip, flags, registers), proof, action, packets, peers)| {
                let packets = if matches!(action, Action::Advance { .. }) {
                    packets.into()
                } else {
                    Vec::new()
                };
                let peers = peers.into_iter().take(packets.len());
                Kind::Moment(Moment {
                    place,
                    count,
                    mark: Mark {
                        rip,
                        flags,
                        registers,
                    },
                    proof,
                    action,
                    packets,
                    peers: peers.map(|peer| peer.map(Into::into)).collect(),
                })
            },
        )
}

/// A whole log, long enough in time to span several frames.
fn log() -> impl Strategy<Value = Vec<Event>> {
    let advance =
        (any::<bool>(), prop::option::of(1..=255u8)).prop_map(|(wake, vector)| Action::Advance {
            wake,
            power_button: vector.is_some_and(|it| it % 2 == 0),
            card: vector.unwrap_or(0) / 64,
            vector,
        });
    let kind = prop_oneof![
        any::<Vec<u8>>().prop_map(|bytes| Kind::Input {
            source: Source::Message,
            bytes
        }),
        any::<u64>().prop_map(|ticks| Kind::Alarm { ticks }),
        moment(prop_oneof![Just(Action::Check), advance]),
    ];
    let end = moment(
        prop_oneof![
            any::<u8>().prop_map(Ending::Exited),
            Just(Ending::TripleFault)
        ]
        .prop_map(Action::End),
    );
    (prop::collection::vec(kind, 0..12), end).prop_map(|(kinds, end)| {
        kinds
            .into_iter()
            .chain([end])
            .zip((0..).step_by(200_000_000))
            .map(|(kind, time)| Event { time, kind })
            .collect()
    })
}

fn write(events: &[Event]) -> Vec<u8> {
    let mut bytes = Vec::new();
    let mut writer = Writer::new(&mut bytes, &header()).unwrap();
    events
        .iter()
        .for_each(|event| writer.append(event.clone()).unwrap());
    writer.flush().unwrap();
    bytes
}

fn read(bytes: &[u8]) -> Result<Vec<Event>, TraceError> {
    let mut file = tempfile::NamedTempFile::new().unwrap();
    file.write_all(bytes).unwrap();
    let trace = Trace::open(file.path())?;
    assert_eq!(trace.header, header());
    trace.events().collect()
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    })]

    #[test]
    fn a_log_reads_back(events in log()) {
        prop_assert_eq!(read(&write(&events)).unwrap(), events);
    }

    #[test]
    fn notes_follow_the_metadata_and_are_no_events(events in log(), note: Note) {
        let file = tempfile::NamedTempFile::new().unwrap();
        let mut writer = Writer::new(&file, &header()).unwrap();
        writer.notes(std::slice::from_ref(&note)).unwrap();
        events.iter().for_each(|event| writer.append(event.clone()).unwrap());
        writer.flush().unwrap();
        let notes = Trace::open(file.path()).unwrap().notes().unwrap();
        assert_eq!(notes, [header().metadata, vec![note]].concat());
        assert_eq!(read(&std::fs::read(&file).unwrap()).unwrap(), events);
    }

    #[test]
    fn a_cut_file_is_a_proper_prefix(events in log(), cut: prop::sample::Index) {
        let bytes = write(&events);
        match read(&bytes[..cut.index(bytes.len())]) {
            Ok(prefix) => prop_assert!(prefix.len() < events.len() && events.starts_with(&prefix)),
            Err(error) => prop_assert!(matches!(error, TraceError::NotATrace | TraceError::NoHeader)),
        }
    }

    #[test]
    fn any_changed_byte_is_an_error(events in log(), at: prop::sample::Index, change in 1..=255u8) {
        let mut bytes = write(&events);
        *at.get_mut(&mut bytes) ^= change;
        prop_assert!(read(&bytes).is_err());
    }

    #[test]
    fn nothing_may_follow_the_end(events in log()) {
        let late = Event { time: u64::MAX, kind: Kind::Alarm { ticks: 0 } };
        let outcome = read(&write(&[events, vec![late]].concat()));
        let refused = matches!(outcome, Err(TraceError::Corrupt { .. }));
        prop_assert!(refused);
    }
}

#[test]
fn a_frame_that_unpacks_to_too_much_is_refused() {
    let preamble = &write(&[])[..12];
    let unannounced = zstd::encode_all(&vec![0; 2 * MAX_MESSAGE_SIZE][..], 1).unwrap();
    // zstd's magic number, a header with eight bytes of size, and one empty block.
    let terabytes = [
        &[0x28, 0xb5, 0x2f, 0xfd, 0xc0, 0][..],
        &(5u64 << 40).to_le_bytes(),
        &[1, 0, 0],
    ]
    .concat();
    for (packed, phrase) in [
        (unannounced, "more than the limit of 16 MiB"),
        (terabytes, "5497558138880 bytes"),
    ] {
        let length = u32::try_from(packed.len()).unwrap();
        let link = blake3::keyed_hash(blake3::hash(preamble).as_bytes(), &packed);
        let bytes = [
            preamble,
            &length.to_le_bytes(),
            &(!length).to_le_bytes(),
            &packed,
            &link.as_bytes()[..16],
        ]
        .concat();
        let error = read(&bytes).unwrap_err().to_string();
        assert!(error.contains(phrase), "{error}");
    }
}

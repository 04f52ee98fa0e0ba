//! The files that contestants and architects write.

use std::time::Duration;

use reprise_anomaly::behavior::Model;
use reprise_cgc::ids::{Filter, MAX_CHUNK, Rules, Side};
use reprise_cgc::poll::{Connection, Negotiator, Poll, Stop};
use reprise_decree::{Executable, USER_END};

use crate::{Target, project};

pub const EXECUTABLE: Target = Target {
    name: "executable",
    run: |input| {
        let Ok(executable) = Executable::parse(input) else {
            return false;
        };
        executable.segments().for_each(|it| {
            assert!(it.file_end <= it.addresses.end && it.addresses.end <= USER_END)
        });
        true
    },
    seeds: || {
        let header: &[u32] = &[0x3_0002, 1, 0x804_8054, 52, 0, 0, 0x20_0034, 1, 0];
        let load: &[u32] = &[1, 0, 0x804_8000, 0, 84, 99, 5, 0];
        vec![
            [
                b"\x7fCGC\x01\x01\x01\x43\x01\0\0\0\0\0\0\0",
                bytemuck::cast_slice(header),
                bytemuck::cast_slice(load),
            ]
            .concat(),
        ]
    },
};

pub const POLL: Target = Target {
    name: "poll",
    run: |input| {
        let Ok(poll) = Poll::parse(input) else {
            return false;
        };
        poll.play(&mut Echo::default()).tap(true);
        poll.throw(&mut Echo::default(), &mut Echo::default())
            .tap(true);
        true
    },
    seeds: || {
        let actions = r#"<decl><var>A</var><value><data format="hex">4142</data></value></decl>
            <write><data>hi\x20there\n</data><var>A</var></write><delay>1</delay>
            <read><delim>\n</delim><match><data>hi</data><pcre>[^e]+(e.)*</pcre></match>
            <assign><var>B</var><pcre group="1">.(.)</pcre></assign></read>
            <read><length>2</length><assign><var>C</var><slice begin="-1" end="2"/></assign></read>"#;
        let claim = "<negotiate><type1><ipmask>0x7f7f7f7f</ipmask>\
            <regmask>4294967295</regmask><regnum>1</regnum></type1></negotiate>";
        let file = |(root, claim)| {
            format!("<{root}><cbid>a</cbid><replay>{claim}{actions}</replay></{root}>").into()
        };
        [("pov", ""), ("cfepov", claim)].map(file).into()
    },
};

pub const RULES: Target = Target {
    name: "rules",
    run: |input| {
        let Ok(mut filter) = Rules::parse(input).map(Filter::new) else {
            return false;
        };
        for side in [Side::Client, Side::Server] {
            input
                .to_vec()
                .chunks_mut(MAX_CHUNK)
                .take(4)
                .for_each(|chunk| _ = filter.inspect(side, chunk));
        }
        true
    },
    seeds: || {
        let rules = r#"alert (name:"a"; side:client; match:"nam\x65", 40; replace:"mane"; skip:1; state:set,on;)
block (name:"b"; state:is,on; regex:".*z+[0-9]{2}"; flush:server;)"#;
        vec![rules.into()]
    },
};

pub const MODEL: Target = Target {
    name: "model",
    run: |input| {
        str::from_utf8(input).is_ok_and(|text| Model::parse(text, &project("fuzz/absent")).is_ok())
    },
    seeds: || {
        let model =
            std::fs::read_to_string(project("examples/planner.toml")).expect("it is the project's");
        vec![
            Vec::from_iter(model.lines().filter(|line| !line.starts_with("good")))
                .join("\n")
                .into(),
        ]
    },
};

/// A service that says what it was told, and a referee who agrees to anything.
#[derive(Default)]
struct Echo(Vec<u8>);

impl Connection for Echo {
    fn send(&mut self, bytes: &[u8]) -> Result<(), Stop> {
        (self.0.len() < 1 << 20)
            .then(|| self.0.extend(bytes))
            .ok_or(Stop::Closed)
    }

    fn receive(&mut self) -> Result<Vec<u8>, Stop> {
        Some(std::mem::take(&mut self.0))
            .filter(|bytes| !bytes.is_empty())
            .ok_or(Stop::TimedOut)
    }

    fn pause(&mut self, _: Duration) -> Result<(), Stop> {
        Ok(())
    }
}

impl Negotiator for Echo {
    fn type1(&mut self, ip: u32, register: u32, _: u32) -> Option<[u32; 2]> {
        Some([ip, register])
    }

    fn type2(&mut self) -> Option<[u32; 3]> {
        Some([0, 4096, 4])
    }

    fn submit(&mut self, _: &[u8]) {}
}

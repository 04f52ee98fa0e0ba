//! Measures seeking in a trace, and traces the low bytes of some registers back from one place in
//! it.
//!
//! `cargo run --release -p reprise-flow --example seek TRACE [INSTRUCTION REGISTER...]`

use std::error::Error;
use std::time::{Duration, Instant};

use reprise_flow::backward::{Budget, Place, TraceBack};
use reprise_pc::cpu::bits::gpr;
use reprise_replayer::{Backend, Replayer, SeekError, cpu_time};
use reprise_schema::Trace;
use reprise_store::Store;

/// How long some tasks took: by the clock, and on a CPU, which other work on the host does not
/// swell.
#[derive(Default)]
struct Times([Vec<Duration>; 2]);

impl Times {
    fn of<T>(&mut self, work: impl FnOnce() -> T) -> T {
        let start = Instant::now();
        let cpu_start = cpu_time();
        let result = work();
        self.0[0].push(start.elapsed());
        self.0[1].push(cpu_time() - cpu_start);
        result
    }

    fn print(self, name: &str) {
        let [clock, cpu] = self.0.map(|mut times| {
            times.sort();
            format!(
                "median {:.1?}, worst {:.1?}",
                times[times.len() / 2],
                times[times.len() - 1]
            )
        });
        println!("{name}: {clock} (CPU: {cpu})");
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    let mut args = std::env::args().skip(1);
    let trace = Trace::open(args.next().ok_or("name a trace")?.as_ref())?;
    let store = Store::open_default()?;
    let [mut opening, mut cold, mut warm, mut steps] = <[Times; 4]>::default();

    let mut replayer = Replayer::new(&store, Backend::Jit);
    let (mut timeline, start, end) = opening.of(|| {
        let mut timeline = replayer.timeline(&trace)?;
        let start = timeline.stretch()?.start();
        let end = timeline.seek_to_end()?.position();
        Ok::<_, SeekError>((timeline, start, end))
    })?;
    for leap in 1..=20 {
        let at = start + (end - start) / 21 * (leap * 8 % 21);
        cold.of(|| {
            Replayer::new(&store, Backend::Jit)
                .timeline(&trace)?
                .seek(at)
                .map(drop)
        })?;
        warm.of(|| timeline.seek(at).map(drop))?;
        for at in (start..at).rev().take(100) {
            steps.of(|| timeline.seek(at).map(drop))?;
        }
    }
    opening.print(&format!(
        "opening at the end, after {} instructions",
        end - start
    ));
    cold.print("20 seeks, each by a new emulator");
    warm.print("the same by one");
    steps.print("100 steps back from each");

    let at = args.next().map_or(Ok(end), |at| at.parse())?;
    let stretch = timeline.seek(at)?;
    for name in args {
        let number = gpr::NAMES
            .iter()
            .position(|&known| known == name)
            .ok_or("name registers such as rax")?;
        let mut time = Times::default();
        let flow = time.of(|| {
            stretch.trace(
                at,
                &Place::general(number, 1),
                Budget::default(),
                |_, _, _| false,
            )
        })?;
        let trail = flow.trail(0);
        let oldest = flow.sources(0).pop().ok_or("a trail has a source")?;
        let hops = trail.len();
        let how = oldest.how;
        let back = at - oldest.step.at;
        time.print(&format!(
            "{name}: {hops} hops, the oldest {how:?} and {back} instructions back"
        ));
    }
    Ok(())
}

//! Measures seeking in a trace, and traces the low bytes of some registers back from one place in it.
//!
//! `cargo run --release -p reprise-replayer --example seek TRACE [INSTRUCTION REGISTER...]`

use std::error::Error;

use reprise_pc::cpu::bits::gpr;
use reprise_replayer::{Backend, Budget, Place, Replayer};
use reprise_schema::Trace;
use reprise_store::Store;

/// In milliseconds of this thread's time on a CPU, which other work on the host does not swell.
fn timed<T>(work: impl FnOnce() -> T) -> (T, f64) {
    let now = || {
        // The figure is brought up to date when the scheduler runs.
        std::thread::yield_now();
        let text = std::fs::read_to_string("/proc/thread-self/schedstat").unwrap_or_default();
        text.split(' ').next().and_then(|nanoseconds| nanoseconds.parse().ok()).unwrap_or(f64::NAN) / 1e6
    };
    let start = now();
    (work(), now() - start)
}

fn main() -> Result<(), Box<dyn Error>> {
    let mut args = std::env::args().skip(1);
    let (trace, store) = (Trace::open(args.next().ok_or("name a trace")?.as_ref())?, Store::open_default()?);
    let mut replayer = Replayer::new(&store, Backend::Jit);
    let (report, time) = timed(|| replayer.replay(&trace, &mut |_, _| Ok(()), &mut ()));
    let (start, end) = report.map(|report| (report.start, report.instructions))?;
    println!("replay of {} instructions: {time:.0} ms", end - start);

    let mut timeline = replayer.timeline(&trace)?;
    let leaps: Vec<_> = (1..=100).map(|leap| start + (end - start) / 101 * (leap * 37 % 101)).collect();
    let steps: Vec<_> = (start..leaps[99]).rev().take(100).collect();
    for (name, places) in [("first seek to the end", vec![end]), ("leaps", leaps), ("steps back", steps)] {
        let mut times = Vec::new();
        for at in places {
            let (sought, time) = timed(|| timeline.seek(at).map(drop));
            times.push(sought.map(|()| time)?);
        }
        times.sort_by(f64::total_cmp);
        if let Some(worst) = times.last() {
            println!("{name}: median {:.1} ms, worst {worst:.1} ms", times[times.len() / 2]);
        }
    }

    let at = args.next().map_or(Ok(end), |at| at.parse())?;
    let stretch = timeline.seek(at)?;
    for name in args {
        let number =
            gpr::NAMES.iter().position(|&known| known == name).ok_or("name registers such as rax")?;
        let (flow, time) =
            timed(|| stretch.trace(at, &Place::general(number, 1), Budget::default(), |_, _, _| false));
        let flow = flow?;
        let (trail, oldest) = (flow.trail(0), flow.sources(0).pop().ok_or("a trail has a source")?);
        let (hops, how, back) = (trail.len(), oldest.how, at - oldest.step.at);
        println!("{name}: {hops} hops, the oldest {how:?} and {back} instructions back: {time:.0} ms");
    }
    Ok(())
}

//! Verifying short stretches of a trace, which may still be growing.

use std::rc::Rc;
use std::time::Duration;

use reprise_schema::Trace;

use crate::{At, Divergence, Goal, Origin, ReplayError, Replayer, Stretch, Verdict};

/// Chooses the stretches that [`Replayer::sample`] verifies, and is told how each went.
pub trait Sampler {
    /// How much to replay from the start or the keyframe that has just been read, if anything.
    fn length(&mut self) -> Option<Duration>;

    fn sampled(&mut self, divergence: Option<Divergence>);
}

impl Replayer<'_> {
    /// Offers `sampler` the trace's start, and then each keyframe. A stretch goes on past its
    /// length to the next digest, so that all of the state is compared.
    pub fn sample(&mut self, trace: &Trace, sampler: &mut dyn Sampler) -> Result<(), ReplayError> {
        let shared = self.shared(trace, None)?;
        let emulator = self.emulator_for(trace)?;
        let mut next = Origin::first(trace, shared.store)?;
        while let Some(origin) = next {
            if let Some(length) = sampler.length() {
                let stretch = Stretch::new(emulator, Rc::clone(&shared), &origin)?;
                sampler.sampled(verify(stretch, length)?);
            }
            let events = origin.tally.events;
            next = origin.after(events, 0)?;
        }
        Ok(())
    }
}

fn verify(mut stretch: Stretch, length: Duration) -> Result<Option<Divergence>, ReplayError> {
    let end = Duration::from_nanos(stretch.tally().nanoseconds).saturating_add(length);
    for goal in [Goal::At(At::Time(end)), Goal::Proof] {
        match stretch.run(goal, &mut |_, _| Ok(()), &mut ())? {
            None => {}
            Some(Verdict::Diverged(divergence)) => return Ok(Some(*divergence)),
            Some(Verdict::Verified(_) | Verdict::Incomplete) => break,
        }
    }
    Ok(None)
}

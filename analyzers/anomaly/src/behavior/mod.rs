//! The `behavior` pass: does a program do what its [model](Model) says?
//!
//! The model's events become hooks, and each thread moves through its components. A process is
//! followed until its first deviation. The pass also notes what `diagnose` weighs: the components
//! that ran well, and the contents of the model's files.

mod actions;
mod data;
mod details;
mod learn;
pub mod model;
mod monitor;
mod process;
mod thread;

use std::sync::Arc;

use clap::Args;
pub use learn::{Draft, LEARN};
pub use model::Model;
use monitor::Monitor;
use reprise_pass::{Event, Findings, Guest, Pass, PassInfo, Subscriptions};

pub const PASS: PassInfo = PassInfo {
    name: "behavior",
    about: "Checks a service against a model of its intended behaviour",
    vets: false,
    options: Options::augment_args,
    new: |linux, options| {
        Box::new(Behavior(
            options
                .get::<Options>()
                .model
                .map(|model| Monitor::new(linux, model)),
        ))
    },
};

#[derive(clap::Args)]
#[command(group(clap::ArgGroup::new("intent").args(["model"]).required(true)))]
pub struct Options {
    /// The model, in TOML
    #[arg(long, value_name = "FILE", value_parser = read_model)]
    pub model: Option<Arc<Model>>,
}

fn read_model(path: &str) -> Result<Arc<Model>, String> {
    Model::read(path.as_ref()).map(Arc::new)
}

struct Behavior(Option<Monitor>);

impl Pass for Behavior {
    fn other_inputs(&self) -> Vec<String> {
        let causes = self.0.iter().flat_map(|monitor| &monitor.model.causes);
        causes
            .filter_map(|cause| Some(cause.good.as_ref()?.1.clone()))
            .collect()
    }

    fn depends_on(&self) -> Option<&'static str> {
        self.0
            .as_ref()
            .map(|_| "which components were running, or what critical data held")
    }

    fn subscriptions(&self) -> Subscriptions {
        self.0
            .as_ref()
            .map(Monitor::subscriptions)
            .unwrap_or_default()
    }

    fn start(&mut self, guest: &Guest, findings: &mut Findings) {
        self.0
            .iter_mut()
            .for_each(|monitor| monitor.start(guest, findings));
    }

    fn observe(&mut self, event: &Event, guest: &Guest, findings: &mut Findings) {
        if let (Some(monitor), Some(memory)) = (&mut self.0, guest.memory())
            && let Err(fault) = monitor.observe(event, guest, &memory, findings)
        {
            monitor.report_fault(fault, guest, findings);
        }
    }

    fn finish(&mut self, guest: &Guest, findings: &mut Findings) {
        self.0
            .iter_mut()
            .for_each(|monitor| monitor.finish(guest.at, findings));
    }
}

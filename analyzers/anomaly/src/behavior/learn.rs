//! Drafting a model from benign traces.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::fmt::Write;

use glob::Pattern;
use reprise_pass::{
    Causes, Event, Fault, Finding, Findings, Guest, Pass, PassInfo, Severity, Subscriptions,
    VirtAddr, limit,
};

use crate::behavior::actions::SecurityHooks;
use crate::behavior::details::LearnedDetails;
use crate::behavior::model::Action;

/// It reports each thing that each program does, once.
pub const LEARN: PassInfo = PassInfo {
    name: "behavior",
    about: "",
    vets: false,
    options: |none| none,
    new: |linux, _| {
        let hooks = SecurityHooks::new(linux);
        Box::new(Learner {
            missing_function: hooks.as_ref().err().copied(),
            hooks: hooks.unwrap_or_default(),
            accept: linux.and_then(|linux| linux.symbol("security_socket_accept")),
            seen: HashSet::new(),
            causes: Causes::default(),
        })
    },
};

limit!(
    static EVENTS = "learned-events",
    1 << 20,
    "different events in one trace",
    "`model learn` leaves the rest out of its draft",
);
const PROGRAMS_SHOWN: usize = 20;
const LOSS: &str = "the draft lacks some events";
/// So many files of one folder stand for all that are there.
const MANY: usize = 3;
/// What a service seldom has a use for, and no other event shows.
const RISKY: &str = concat!(
    r#"["syscall ptrace", "syscall process_vm_writev", "syscall init_module", "#,
    r#""syscall finit_module", "syscall bpf"]"#,
);

struct Learner {
    hooks: SecurityHooks,
    missing_function: Option<&'static str>,
    accept: Option<VirtAddr>,
    seen: HashSet<(String, String)>,
    causes: Causes,
}

impl Pass for Learner {
    fn depends_on(&self) -> Option<&'static str> {
        None
    }

    fn subscriptions(&self) -> Subscriptions {
        Subscriptions {
            addresses: self.hooks.addresses().chain(self.accept).collect(),
            ..Subscriptions::default()
        }
    }

    fn start(&mut self, guest: &Guest, findings: &mut Findings) {
        if let Some(name) = self.missing_function.take() {
            self.causes
                .unreadable(LOSS, Fault::Unknown(name), guest, findings);
        }
    }

    fn observe(&mut self, event: &Event, guest: &Guest, findings: &mut Findings) {
        if let Err(fault) = self.note(event, guest, findings) {
            self.causes.unreadable(LOSS, fault, guest, findings);
        }
    }

    fn finish(&mut self, guest: &Guest, findings: &mut Findings) {
        self.causes.finish(guest.at, findings);
    }
}

impl Learner {
    fn note(&mut self, event: &Event, guest: &Guest, findings: &mut Findings) -> Result<(), Fault> {
        let (&Event::Address(address), Some(memory)) = (event, guest.memory()) else {
            return Ok(());
        };
        let task = memory.current()?;
        let Some(program) = task.mm()?.map(|mm| mm.program()).transpose()?.flatten() else {
            return Ok(());
        };
        let actions = self
            .hooks
            .at(address, guest, &memory)?
            .into_iter()
            .map(|(action, _)| action.to_string());
        for action in actions.chain((Some(address) == self.accept).then(String::new)) {
            let program = task.path_of(program)?;
            let key = (program.clone(), action.clone());
            if !self.seen.contains(&key) && EVENTS.allows(self.seen.len() + 1) {
                self.seen.insert(key);
                findings.report(
                    Finding::new("deed", Severity::Info, guest.at, action)
                        .with_details(LearnedDetails { program }),
                );
            }
        }
        Ok(())
    }
}

/// What the traces have shown so far.
#[derive(Default)]
pub struct Draft {
    /// By program.
    actions: BTreeMap<String, BTreeSet<Action>>,
    servers: BTreeSet<String>,
}

impl Draft {
    /// Takes any finding of [`LEARN`].
    pub fn learn(&mut self, finding: &Finding) {
        let Some(program) = finding.details.get("program").and_then(|it| it.as_str()) else {
            return;
        };
        self.servers
            .extend(finding.message.is_empty().then(|| program.into()));
        self.actions
            .entry(program.into())
            .or_default()
            .extend(Action::parse(&finding.message));
    }

    /// The model of the program that has this path or name, or else of the one that accepted
    /// connections.
    pub fn write(&self, wanted: Option<&str>) -> Result<String, String> {
        let fits = |path: &&String| {
            wanted.map_or(self.servers.contains(*path), |it| {
                *path == it || path.rsplit('/').next() == Some(it)
            })
        };
        let [program] = Vec::from_iter(self.actions.keys().filter(fits))[..] else {
            let all = Vec::from_iter(self.actions.keys().take(PROGRAMS_SHOWN).map(String::as_str))
                .join(", ");
            let more = if self.actions.len() > PROGRAMS_SHOWN {
                ", ..."
            } else {
                ""
            };
            return Err(format!(
                "give --program the path of one of the programs that ran: {all}{more}"
            ));
        };
        let quote = |text: &str| {
            serde_json::Value::from(text)
                .to_string()
                .replace('\u{7f}', "\\u007f")
        };
        let mut text = format!(
            "# A draft: it allows what the traces did. Add components, critical data and good \
             copies.\nprogram = {}\n\n\
             [[component]]\nname = \"service\"\nallow = [\n",
            quote(&Pattern::escape(program)),
        );
        generalize(&self.actions[program])
            .iter()
            .for_each(|rule| _ = writeln!(text, "    {},", quote(rule)));
        Ok(format!(
            "{text}]\nprohibit = {RISKY}\nuses = {{ program = 0.5, memory = 0.5 }}\n\n\
             [[resource]]\nname = \"program\"\nkind = \"program\"\npath = {}\n\n\
             [[resource]]\nname = \"memory\"\nkind = \"memory\"\nprior = 0.01\n",
            quote(&Pattern::escape(program)),
        ))
    }
}

/// Numbers in names, such as those of processes, differ from run to run. Programs are allowed only
/// one by one.
fn generalize(actions: &BTreeSet<Action>) -> BTreeSet<String> {
    let mut folders = BTreeMap::<_, BTreeSet<_>>::new();
    for Action(verb, object) in actions {
        let mut pattern = Pattern::escape(object);
        if *verb == "write" || *verb == "read" && object.starts_with("/proc/") {
            let pieces = Vec::from_iter(pattern.split(|letter: char| letter.is_ascii_digit()));
            let kept = pieces
                .iter()
                .enumerate()
                .filter(|(index, it)| !it.is_empty() || *index == pieces.len() - 1);
            pattern = Vec::from_iter(kept.map(|(_, piece)| *piece)).join("*");
        }
        let folder = pattern
            .rsplit_once('/')
            .filter(|_| matches!(*verb, "read" | "write"))
            .map(|it| it.0.to_owned());
        folders.entry((*verb, folder)).or_default().insert(pattern);
    }
    let rules = folders.into_iter().flat_map(|((verb, folder), patterns)| {
        // Too much that is secret lies beside what is read there.
        let folder =
            folder.filter(|folder| patterns.len() >= MANY && !["", "/etc"].contains(&&**folder));
        folder
            .map_or(patterns, |folder| [format!("{folder}/*")].into())
            .into_iter()
            .map(move |it| format!("{verb} {it}"))
    });
    rules.collect()
}

//! Moving labels along a trail.
//!
//! Each distinct instruction gets a [`Rule`] once, and a small [`StepFilter`] that says which
//! registers and bytes the rule touches. Most steps touch nothing that has a label, and the filter
//! alone passes over them. For the rest, the labels of what was loaded are read into a row, the
//! rule's program moves labels between rows, and the row of what was stored is written back.
//!
//! The emulator shares the bits that say which bytes have labels. A pass that gives it
//! [`Engine::trail_filter`] is spared most of the steps that have nothing to do with them.

use std::cell::{Cell, OnceCell, RefCell};
use std::sync::Arc;

use iced_x86::InstructionInfoFactory;
use reprise_pc::{DiskTransfer, Ram};
use reprise_replayer::hooks::trail::{CodeCache, Span, Trail, TrailStep};
use reprise_replayer::hooks::{Access, Marks, TrailFilter};

use crate::disk::DiskShadow;
use crate::flags::FlagLabel;
use crate::label::{Label, Lookup};
use crate::offsets::OffsetLabel;
use crate::pieces;
use crate::row::{Lanes, Row, WIDTH, each, rows_of};
use crate::rules::op::*;
use crate::rules::program::{Kind, Move, Program};
use crate::rules::{Bulk, Lookups, Reach, Rule, StepFilter};
use crate::shadow::Shadow;

/// From the flags in an interrupt's frame to its end.
const FRAME_TAIL: usize = 3 * 8;
/// How many steps ahead to look for one that replaces the flags.
const LOOKAHEAD: usize = 32;
/// Labels that were used this few steps ago will likely be used again, so the trail goes on.
const RECENT: usize = 128;
/// That of an instruction which has no rule yet.
const NOT_YET_KNOWN: StepFilter = StepFilter {
    touches: StepFilter::ALWAYS,
    lanes: 0,
    stores: false,
};

/// Applies the rule of each instruction in a trail to the labels of the registers and of RAM.
pub struct Engine<L: Label> {
    /// These are made when a step first needs them. An engine that follows a short window meets few
    /// of the instructions that the emulator has numbered.
    rules: CodeCache<OnceCell<Box<Rule>>>,
    filters: CodeCache<Cell<StepFilter>>,
    factory: RefCell<InstructionInfoFactory>,
    disk: DiskShadow<L>,
    /// The steps since one last used a label.
    idle: usize,
    pub state: State<L>,
}

/// The labels of the registers and of RAM.
pub struct State<L: Label> {
    pub shadow: Shadow<L>,
    pub table: L::Table,
    reach: Reach,
    rows: Box<[Row<L>; 256]>,
    /// The [`Field::bit`] of each register that has a label.
    labelled: u64,
    /// The labels of the target of the step in progress, if it jumps to one that has some.
    jump: Option<Vec<L>>,
}

// Each kind of label has a `walk` of its own, so that the loop is compiled here and fully optimised.
impl Engine<OffsetLabel> {
    /// Tells `jumps` the index of each step whose target has labels, and those labels.
    pub fn walk(&mut self, trail: &Trail, jumps: &mut dyn FnMut(usize, Vec<OffsetLabel>)) {
        self.follow(trail, jumps);
    }
}

impl Engine<FlagLabel> {
    pub fn walk(&mut self, trail: &Trail) {
        self.follow(trail, |_, _| {});
    }
}

impl<L: Label> Engine<L> {
    pub fn new(ram: &Ram, reach: Reach) -> Self {
        let shadow = Shadow::new(ram);
        let rows = Box::new([Row::default(); _]);
        let state = State {
            shadow,
            table: L::Table::default(),
            reach,
            rows,
            labelled: 0,
            jump: None,
        };
        Self {
            rules: CodeCache::default(),
            filters: CodeCache::default(),
            factory: InstructionInfoFactory::new().into(),
            disk: DiskShadow::default(),
            idle: 0,
            state,
        }
    }

    /// With this, a trail has all the steps that move labels and few others.
    pub fn trail_filter(&self) -> Arc<TrailFilter> {
        Arc::clone(&self.state.shadow.filter)
    }

    /// What a device has stored has no label.
    pub fn device_store(&mut self, store: &Access) {
        for piece in pieces::in_ram(&[store.span()]) {
            self.state.shadow.clear(piece.start.0, piece.length);
        }
    }

    /// Moves labels to the disk, or back from it.
    pub fn disk_transfer(&mut self, transfer: &DiskTransfer) {
        self.disk.transfer(transfer, &mut self.state.shadow);
    }

    fn follow(&mut self, trail: &Trail, mut jumps: impl FnMut(usize, Vec<L>)) {
        let state = &mut self.state;
        let steps = trail.steps();
        let rules = self.rules.all(trail, |_, _| OnceCell::new());
        let filters = self.filters.all(trail, |_, _| Cell::new(NOT_YET_KNOWN));
        let reach = state.reach;
        let rule_of = |step: &TrailStep| -> &Rule {
            let number = step.code as usize;
            rules[number].get_or_init(|| {
                let rule = Rule::of(&trail.codes[number], reach, &mut self.factory.borrow_mut());
                filters[number].set(StepFilter::of(&rule));
                Box::new(rule)
            })
        };
        let mut ahead = steps.iter();
        self.idle += steps.len();
        loop {
            let marks = state.shadow.marks();
            let labelled = state.labelled;
            let Some(step) = ahead.find(|step| {
                matters(
                    step,
                    filters[step.code as usize].get(),
                    marks,
                    trail.base,
                    labelled,
                )
            }) else {
                break;
            };
            let rule = rule_of(step);
            let used_labels = match trail.spans_of(step) {
                None => {
                    let addresses =
                        [step.load, step.store].map(|address| address.wrapping_sub(trail.base));
                    state.translated(rule, addresses, || {
                        are_flags_needed(ahead.as_slice(), rule_of)
                    })
                }
                Some(spans) => state.interpreted(rule, spans),
            };
            if used_labels {
                self.idle = ahead.len();
            }
            if let Some(labels) = state.jump.take() {
                jumps(steps.len() - ahead.len() - 1, labels);
            }
        }
        let vectors = (state.labelled >> VECTORS.row()) as u32;
        let others = state.labelled ^ u64::from(vectors) << VECTORS.row();
        let filter = &state.shadow.filter;
        filter.mark_vectors(vectors);
        filter.allow_pause(others == 0 && self.idle >= RECENT);
    }
}

/// Whether a step may have to do with a label. Much of the time is spent here.
#[inline(always)]
fn matters(step: &TrailStep, filter: StepFilter, marks: Marks, base: u64, labelled: u64) -> bool {
    let address = || if filter.stores { step.store } else { step.load }.wrapping_sub(base);
    (labelled | StepFilter::ALWAYS) & filter.touches | u64::from(step.detail) != 0
        || filter.lanes != 0 && marks.get(address()) & filter.lanes != 0
}

/// Most flags decide only a branch, and to join their labels would be much of the work.
#[inline(always)]
fn are_flags_needed<'a>(ahead: &[TrailStep], rule_of: impl Fn(&TrailStep) -> &'a Rule) -> bool {
    ahead
        .iter()
        .take(LOOKAHEAD)
        .find_map(|step| rule_of(step).needs_flags)
        .unwrap_or(true)
}

impl<L: Label> State<L> {
    /// The labels of a general register's eight bytes, by its number in encoding order.
    pub fn general(&self, number: usize) -> Vec<L> {
        self.field(GENERAL.part(WIDTH * number, 8))
    }

    /// The labels of a field that lies within one row.
    pub(crate) fn field(&self, field: Field) -> Vec<L> {
        field
            .slots()
            .map(|slot| self.rows[slot / WIDTH].get(slot % WIDTH))
            .collect()
    }

    /// Returns whether the step has used any label, as does `interpreted`.
    #[inline(always)]
    fn translated(
        &mut self,
        rule: &Rule,
        [load, store]: [u64; 2],
        needs_flags: impl Fn() -> bool,
    ) -> bool {
        let (from, lanes) = if rule.updates {
            (store, rule.store)
        } else {
            (load, rule.load)
        };
        let mut uses_labels = self.labelled & rule.touches != 0;
        let address = if self.labelled & rule.address_registers != 0 {
            self.address(rule)
        } else {
            L::NONE
        };
        for (index, lanes) in rows_of(lanes) {
            let from = from.wrapping_add((WIDTH * index) as u64);
            let loaded = match lanes {
                0 => 0,
                _ => self.shadow.marked(from, lanes),
            };
            uses_labels |= loaded != 0;
            let row = &mut self.rows[usize::from(LOADED.row()) + index];
            self.shadow.load(from, loaded, row);
            if !address.is_none() {
                each(lanes, |lane| {
                    row.labels[lane] = row.get(lane).loaded_through(address, &mut self.table)
                });
                row.lanes |= lanes;
            }
        }
        let is_quiet =
            rule.needs_flags != Some(true) && rule.touches & FLAGS.bit() != 0 && !needs_flags();
        if is_quiet {
            self.rows[usize::from(FLAGS.row())].lanes = 0;
            self.labelled &= !FLAGS.bit();
        }
        self.run(&rule.programs[usize::from(is_quiet)]);
        if rule.store != 0 {
            for (index, lanes) in rows_of(rule.store) {
                let row = STORED.row() + index as u8;
                self.spread(row, lanes, self.store_label(address));
                let to = store + (WIDTH * index) as u64;
                self.shadow.store(to, lanes, &self.rows[usize::from(row)]);
            }
        }
        uses_labels
    }

    #[inline(never)]
    fn interpreted(&mut self, rule: &Rule, spans: &[Span]) -> bool {
        // Whether an update stores at all may depend on what has labels.
        let withheld = rule.updates && !spans.iter().any(|span| span.is_write);
        let of = |is_write| {
            spans
                .iter()
                .filter(move |span| span.is_write == is_write || withheld)
        };
        if self.labelled & rule.touches == 0
            && !of(false).any(|span| self.shadow.any(span.start.0, span.length))
        {
            of(true).for_each(|span| self.shadow.clear(span.start.0, span.length));
            return false;
        }
        let address = self.address(rule);
        let mut loaded = Vec::new();
        of(false).for_each(|span| loaded.append(&mut self.shadow.get(span.start.0, span.length)));
        loaded
            .iter_mut()
            .for_each(|label| *label = label.loaded_through(address, &mut self.table));
        let mut parts = loaded.chunks(WIDTH);
        let length = of(true).map(|span| span.length).sum::<usize>();
        for row in LOADED
            .low(loaded.len().max(WIDTH))
            .rows()
            .chain(STORED.low(length).rows())
        {
            let part = parts.next().filter(|_| row.start < STORED.start);
            self.rows[usize::from(row.row())] = Row::of(part.unwrap_or_default());
        }
        self.run(&rule.programs[0]);

        let mut stored = match rule.bulk {
            None => STORED
                .low(length)
                .rows()
                .flat_map(|row| self.rows[usize::from(row.row())].all())
                .collect(),
            Some(Bulk::Pass) => loaded,
            Some(Bulk::Repeat(field)) => self.field(field).repeat(length / field.size()),
            Some(Bulk::Frame) => [
                vec![L::NONE; length.saturating_sub(FRAME_TAIL)],
                self.field(SUM).repeat(2),
            ]
            .concat(),
        };
        stored.resize(length, L::NONE);
        let store_label = self.store_label(address);
        let mut done = 0;
        stored
            .iter_mut()
            .for_each(|label| *label = label.union(store_label, &mut self.table));
        for span in of(true) {
            self.shadow
                .set(span.start.0, &stored[done..][..span.length]);
            done += span.length;
        }
        true
    }

    /// What a load gains from its address.
    #[inline(always)]
    fn address(&mut self, rule: &Rule) -> L {
        let label = rule.address.iter().fold(L::NONE, |label, part| {
            self.fold(label, part.row(), part.lanes())
        });
        let labelled = |part: &Field| self.rows[usize::from(part.row())].lanes & part.lanes();
        label.looked_up(Lookup {
            lookups: self.reach.lookups,
            has_small_index: rule.address.iter().all(|part| labelled(part) >> 4 == 0),
            is_wide: rule.load >> 4 != 0,
        })
    }

    /// What a store gains from its address.
    fn store_label(&self, address: L) -> L {
        if self.reach.lookups == Lookups::All {
            address
        } else {
            L::NONE
        }
    }

    #[inline(always)]
    fn fold(&mut self, mut label: L, row: u8, lanes: Lanes) -> L {
        let row = &self.rows[usize::from(row)];
        each(row.lanes & lanes, |lane| {
            label = label.union(row.labels[lane], &mut self.table)
        });
        label
    }

    #[inline(always)]
    fn spread(&mut self, row: u8, lanes: Lanes, label: L) {
        let row = &mut self.rows[usize::from(row)];
        if !label.is_none() {
            each(lanes, |lane| {
                row.labels[lane] = row.get(lane).union(label, &mut self.table)
            });
            row.lanes |= lanes;
        }
    }

    #[inline(always)]
    fn run(&mut self, program: &Program) {
        for &Move {
            kind,
            to: target,
            from: source,
            shift,
            written,
            read,
            kept,
            bit,
        } in &program.moves
        {
            let to = usize::from(target);
            let from = usize::from(source);
            let rows = &mut *self.rows;
            let read = rows[from].lanes & read;
            let onto = |lane: usize| (lane + usize::from(shift)) % WIDTH;
            let arriving = read.rotate_left(shift.into());
            match kind {
                Kind::Clear => {}
                Kind::Copy => {
                    each(read, |lane| {
                        rows[to].labels[onto(lane)] = rows[from].labels[lane]
                    });
                    rows[to].lanes = rows[to].lanes & !written | arriving;
                }
                Kind::Merge | Kind::Add => {
                    each(read, |lane| {
                        rows[to].labels[onto(lane)] = rows[to]
                            .get(onto(lane))
                            .union(rows[from].labels[lane], &mut self.table);
                    });
                    let row = &mut rows[to];
                    row.lanes |= arriving;
                    if kind == Kind::Add {
                        let labelled = row.lanes & written;
                        let mut below = L::NONE;
                        let reached = (labelled | labelled.wrapping_neg()) & written;
                        each(reached, |lane| {
                            below = below.union(row.get(lane), &mut self.table);
                            row.labels[lane] = below;
                        });
                        row.lanes |= reached;
                    }
                }
                Kind::Fill | Kind::Compare => {
                    let label = self.fold(L::NONE, source, read);
                    let row = &mut self.rows[to];
                    let label = if kind == Kind::Compare {
                        label.compared()
                    } else {
                        label
                    };
                    let filled = if read == 0 { 0 } else { written };
                    each(filled, |lane| row.labels[lane] = label);
                    row.lanes = row.lanes & !written | filled;
                }
                Kind::Spread => {
                    let label = self.fold(L::NONE, source, read);
                    self.spread(target, written, label);
                }
                Kind::Rotate(pops) => self.rotate(pops),
                Kind::Jump => self.jump = (read != 0).then(|| jump(&rows[from], read)),
            }
            let lanes = &mut self.rows[to].lanes;
            *lanes &= kept;
            self.labelled = self.labelled & !bit | if *lanes != 0 { bit } else { 0 };
        }
    }

    #[inline(never)]
    fn rotate(&mut self, pops: i8) {
        let stack = &mut self.rows[FLOATS.row().into()..VECTORS.row().into()];
        stack.rotate_left(pops.rem_euclid(8) as usize);
        for (field, row) in FLOATS.rows().zip(stack) {
            self.labelled =
                self.labelled & !field.bit() | if row.lanes != 0 { field.bit() } else { 0 };
        }
    }
}

/// A target is in one half of its row.
#[cold]
fn jump<L: Label>(row: &Row<L>, lanes: Lanes) -> Vec<L> {
    Row { lanes, ..*row }.all()[lanes.trailing_zeros() as usize / 8 * 8..].into()
}

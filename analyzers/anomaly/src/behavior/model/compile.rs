//! Checking a model's file, and turning its names into places.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::fmt::Display;
use std::path::Path;

use object::LittleEndian as LE;
use object::elf::{self, FileHeader32, FileHeader64};
use object::read::elf::FileHeader;
use toml::Spanned;

use super::expression::{Expression, Name};
use super::source::{self, Chance, Links, Text};
use super::{
    Action, Cause, Checks, Companion, Component, Data, Kind, Method, Model, Paths, Rule, Rules,
};

/// In `after`, it stands for the beginning of the enclosing component.
const START: &str = "start";
const USUAL_PRIOR: f64 = 0.001;
/// A model is refused if it has more named parts, a larger `size` of data, or a larger good copy.
const MODEL_PARTS: usize = 500;
const DATA_MIB: u64 = 16;
const GOOD_COPY_MIB: u64 = 256;

type Result<T> = std::result::Result<T, String>;

struct Compiler<'a> {
    file: &'a source::File,
    /// Where each line ends.
    breaks: Vec<usize>,
    folder: &'a Path,
    symbols: BTreeMap<String, usize>,
    functions: BTreeSet<String>,
    system_calls: BTreeSet<String>,
    /// Those of the good copies, while every program and library has had one.
    known: Option<HashSet<Vec<u8>>>,
}

pub fn compile(file: source::File, text: &str, folder: &Path) -> Result<Model> {
    let breaks = text.match_indices('\n').map(|(at, _)| at).collect();
    let has_program = file
        .resource
        .iter()
        .any(|resource| resource.kind == Some(Kind::Program));
    let known = has_program.then(HashSet::new);
    Compiler {
        file: &file,
        breaks,
        folder,
        symbols: Default::default(),
        functions: Default::default(),
        system_calls: Default::default(),
        known,
    }
    .model()
}

/// A node that leads back to itself, if there is one.
fn cycle(count: usize, next: impl Fn(usize) -> Vec<usize>) -> Option<usize> {
    (0..count).find(|&start| {
        let mut seen = HashSet::new();
        let mut left = next(start);
        while let Some(node) = left.pop() {
            left.extend(if seen.insert(node) {
                next(node)
            } else {
                Vec::new()
            });
        }
        seen.contains(&start)
    })
}

fn symbol_names<Elf: FileHeader<Endian = LE>>(bytes: &[u8]) -> Option<Vec<Vec<u8>>> {
    let sections = Elf::parse(bytes).ok()?.sections(LE, bytes).ok()?;
    let mut names = Vec::new();
    for kind in [elf::SHT_SYMTAB, elf::SHT_DYNSYM] {
        let table = sections.symbols(LE, bytes, kind).ok()?;
        names.extend(
            table
                .iter()
                .filter_map(|symbol| table.symbol_name(LE, symbol).ok())
                .map(Vec::from),
        );
    }
    Some(names)
}

impl<'a> Compiler<'a> {
    fn line<T>(&self, place: &Spanned<T>) -> usize {
        1 + self.breaks.partition_point(|&end| end < place.span().start)
    }

    fn wrong<T>(&self, place: &Spanned<T>, why: impl Display) -> String {
        format!("line {}: {why}", self.line(place))
    }

    fn causes(&self) -> impl Iterator<Item = &'a source::Cause> + use<'a> {
        self.file.attack.iter().chain(&self.file.resource)
    }

    fn model(mut self) -> Result<Model> {
        let file = self.file;
        let mut seen = HashSet::new();
        let names = file.component.iter().map(|it| ("component", &it.name));
        let names = names.chain(self.causes().map(|it| ("attack or resource", &it.name)));
        for (count, (what, name)) in names
            .chain(file.method.iter().map(|it| ("method", &it.name)))
            .enumerate()
        {
            if count == MODEL_PARTS {
                return Err(self.wrong(
                    name,
                    format!("the model is too large: it may have {MODEL_PARTS} named parts"),
                ));
            } else if !seen.insert((what, name.get_ref())) {
                return Err(self.wrong(name, format!("another {what} is called `{name}` already")));
            }
        }
        let components: Vec<_> = (0..file.component.len())
            .map(|place| self.component(place))
            .collect::<Result<_>>()?;
        let peers = file.peer.iter().map(|it| (it, true));
        let companions = peers
            .chain(file.child.iter().map(|it| (it, false)))
            .map(|(it, is_peer)| self.companion(it, is_peer))
            .collect::<Result<_>>()?;
        let data = file
            .data
            .iter()
            .map(|data| self.data(data))
            .collect::<Result<_>>()?;
        let causes: Vec<_> = self
            .causes()
            .enumerate()
            .map(|(place, it)| self.cause(place, it))
            .collect::<Result<_>>()?;
        let methods = file
            .method
            .iter()
            .map(|method| self.method(method))
            .collect::<Result<_>>()?;

        if components.is_empty() {
            return Err("the model has no [[component]]".into());
        }
        if let Some(Component { line, name, .. }) =
            cycle(components.len(), |it| Vec::from_iter(components[it].within))
                .map(|it| &components[it])
        {
            return Err(format!(
                "line {line}: there is a cycle: `{name}` is nested within itself"
            ));
        }
        let compromised = |cause: usize| {
            causes[cause]
                .compromises
                .iter()
                .map(|link| link.0)
                .collect()
        };
        if let Some(Cause { line, name, .. }) =
            cycle(causes.len(), compromised).map(|it| &causes[it])
        {
            return Err(format!(
                "line {line}: there is a cycle: `{name}` compromises itself"
            ));
        }
        let is_unknown = |name: &String| {
            self.known
                .as_ref()
                .is_some_and(|known| !known.contains(name.as_bytes()))
        };
        if let Some((name, line)) = self.symbols.iter().find(|(name, _)| is_unknown(name)) {
            return Err(format!(
                "line {line}: the symbol `{name}` is unknown: no good copy of a program or library \
                 has it"
            ));
        }
        let others = file.peer.iter().chain(&file.child).map(|it| &it.prohibit);
        let prohibitions = file.component.iter().map(|it| &it.prohibit).chain(others);
        let idle_prohibitions = prohibitions.flatten().filter_map(|text| {
            let action = Rule::parse(text.get_ref()).ok()?.action();
            action.is_relative().then(|| (action, self.line(text)))
        });
        Ok(Model {
            idle_prohibitions: idle_prohibitions.collect(),
            program: self.paths(&file.program)?,
            restart: file.restart.clone(),
            components,
            companions,
            data,
            causes,
            methods,
            symbols: self.symbols,
            functions: self.functions,
            system_calls: self.system_calls,
        })
    }

    fn component_called(&self, name: &Text) -> Result<usize> {
        let place = self
            .file
            .component
            .iter()
            .position(|component| component.name.get_ref() == name.get_ref());
        place.ok_or_else(|| self.wrong(name, format!("no component is called `{name}`")))
    }

    fn resource_called<T>(&self, name: &str, at: &Spanned<T>) -> Result<usize> {
        let place = self
            .file
            .resource
            .iter()
            .position(|resource| resource.name.get_ref() == name);
        Ok(self.file.attack.len()
            + place.ok_or_else(|| self.wrong(at, format!("no resource is called `{name}`")))?)
    }

    fn chance(&self, chance: &Chance) -> Result<f64> {
        let is_fit = (0.0..=1.0).contains(chance.get_ref());
        is_fit.then_some(*chance.get_ref()).ok_or_else(|| {
            self.wrong(
                chance,
                format!("the probability {chance} is not from 0 to 1"),
            )
        })
    }

    fn links(&self, links: &Links) -> Result<Vec<(usize, f64)>> {
        links
            .iter()
            .map(|(name, chance)| Ok((self.resource_called(name, chance)?, self.chance(chance)?)))
            .collect()
    }

    fn paths(&self, text: &Text) -> Result<Paths> {
        Paths::parse(text.get_ref()).map_err(|why| self.wrong(text, why))
    }

    /// Notes that the model speaks of an action, if that is a call.
    fn note_call(&mut self, Action(verb, name): Action, text: &Text) {
        if verb == "call" {
            self.symbols.insert(name.clone(), self.line(text));
            self.functions.insert(name);
        } else if verb == "syscall" {
            self.system_calls.insert(name);
        }
    }

    fn trigger(&mut self, text: Option<&Text>) -> Result<Option<Action>> {
        let Some(text) = text else { return Ok(None) };
        let action = Action::parse(text.get_ref()).map_err(|why| self.wrong(text, why))?;
        if !action.is_call() {
            let why = "a component begins and ends at a `call` or a `syscall`";
            return Err(self.wrong(text, why));
        }
        self.note_call(action.clone(), text);
        Ok(Some(action))
    }

    /// Only the rules of a component may name functions.
    fn rules(&mut self, texts: &[Text], is_component: bool) -> Result<Rules> {
        let rule = |text: &Text| {
            let rule = Rule::parse(text.get_ref()).map_err(|why| self.wrong(text, why))?;
            let action = rule.action();
            if action.0 == "call" && !is_component {
                return Err(self.wrong(text, "only a [[component]] can use `call`"));
            }
            self.note_call(action, text);
            Ok(rule)
        };
        texts.iter().map(rule).collect::<Result<_>>().map(Rules)
    }

    fn companion(&mut self, it: &source::Companion, is_peer: bool) -> Result<Companion> {
        Ok(Companion {
            program: self.paths(&it.program)?,
            is_peer,
            allow: self.rules(&it.allow, false)?,
            prohibit: self.rules(&it.prohibit, false)?,
        })
    }

    /// `own` is the component that it belongs to, and whether that has ended.
    fn expression(&mut self, text: &Text, own: Option<(usize, bool)>) -> Result<Expression> {
        let line = self.line(text);
        let all = &self.file.component;
        let has_port = |place: usize, port: &str| {
            all[place].inputs.contains_key(port) || all[place].outputs.contains_key(port)
        };
        let mut resolve = |word: &str| {
            let (head, port) = word.split_once('.').unwrap_or((word, ""));
            match (
                own,
                all.iter()
                    .position(|it| !port.is_empty() && it.name.get_ref() == head),
            ) {
                (_, Some(place)) if has_port(place, port) => Ok(Name::Port(place, port.into())),
                (_, Some(_)) => Err(format!("`{head}` has no input or output `{port}`")),
                (Some((own, _)), _) if has_port(own, word) => Ok(Name::Port(own, word.into())),
                (Some((_, true)), _) if word == "result" => Ok(Name::Result),
                _ if word == "result" => {
                    Err("there is no result until the component has ended".into())
                }
                (Some(_), _)
                    if let Some(Ok(place @ ..6)) = word.strip_prefix("arg").map(str::parse) =>
                {
                    Ok(Name::Argument(place))
                }
                _ => {
                    self.symbols.insert(word.into(), line);
                    Ok(Name::Symbol(word.into()))
                }
            }
        };
        Expression::parse(text.get_ref(), &mut resolve)
            .map_err(|why| format!("line {line}: in `{text}`, {why}"))
    }

    fn checks(
        &mut self,
        ports: &BTreeMap<String, Text>,
        conditions: &[Text],
        own: (usize, bool),
    ) -> Result<Checks> {
        let mut named = |name: &String, text| Ok((name.clone(), self.expression(text, Some(own))?));
        Ok(Checks {
            ports: ports
                .iter()
                .map(|(name, text)| named(name, text))
                .collect::<Result<_>>()?,
            conditions: conditions
                .iter()
                .map(|text| named(text.get_ref(), text))
                .collect::<Result<_>>()?,
        })
    }

    fn parent(&self, place: usize) -> Result<Option<usize>> {
        let named = self.file.component[place]
            .within
            .as_ref()
            .map(|name| self.component_called(name))
            .transpose()?;
        Ok(named.or((place > 0).then_some(0)))
    }

    fn component(&mut self, place: usize) -> Result<Component> {
        let it = &self.file.component[place];
        let within = self.parent(place)?;
        let has_edges = it.exit.is_some()
            || it.inputs.len()
                + it.outputs.len()
                + it.requires.len()
                + it.ensures.len()
                + it.after.len()
                > 0;
        if place == 0 && (it.entry.is_some() || has_edges) {
            return Err(self.wrong(
                &it.name,
                "the first component is the whole program, and has only `allow`, `prohibit` and \
                 `uses`",
            ));
        } else if place > 0 && it.entry.is_none() {
            return Err(self.wrong(&it.name, format!("`{}` has no entry", it.name)));
        }
        let predecessor = |name: &Text| match (name.get_ref() != START)
            .then(|| self.component_called(name))
            .transpose()?
        {
            Some(other) if self.parent(other)? != within => {
                Err(self.wrong(name, format!("`{name}` is nested within another component")))
            }
            other => Ok(other),
        };
        Ok(Component {
            name: it.name.get_ref().clone(),
            line: self.line(&it.name),
            within,
            after: it.after.iter().map(predecessor).collect::<Result<_>>()?,
            entry: self.trigger(it.entry.as_ref())?,
            exit: self.trigger(it.exit.as_ref())?,
            before: self.checks(&it.inputs, &it.requires, (place, false))?,
            afterwards: self.checks(&it.outputs, &it.ensures, (place, true))?,
            allow: self.rules(&it.allow, true)?,
            prohibit: self.rules(&it.prohibit, true)?,
            uses: self.links(&it.uses)?,
        })
    }

    fn data(&mut self, it: &source::Data) -> Result<Data> {
        let at = self.expression(&it.at, None)?;
        match (&it.size, &at) {
            (Some(size), _) if !(1..=DATA_MIB << 20).contains(size.get_ref()) => {
                Err(self.wrong(size, format!("a size is from 1 byte to {DATA_MIB} MiB")))
            }
            (Some(_), _) | (None, Expression::Name(Name::Symbol(_))) => Ok(Data {
                name: it.at.get_ref().clone(),
                at,
                size: it.size.as_ref().map(|size| *size.get_ref()),
                after: it
                    .after
                    .as_ref()
                    .map(|name| self.component_called(name))
                    .transpose()?,
                writers: it
                    .writers
                    .iter()
                    .map(|name| self.component_called(name))
                    .collect::<Result<_>>()?,
            }),
            _ => Err(self.wrong(
                &it.at,
                "data needs a `size` unless its address is a plain symbol",
            )),
        }
    }

    fn cause(&mut self, place: usize, it: &source::Cause) -> Result<Cause> {
        let is_file = !matches!(it.kind, None | Some(Kind::Memory));
        if it.kind.is_none() != (place < self.file.attack.len()) {
            return Err(self.wrong(
                &it.name,
                "a resource has a kind (program, library, file or memory), and an attack has none",
            ));
        } else if it.good.is_some()
            && (!is_file
                || it
                    .path
                    .as_ref()
                    .is_none_or(|path| path.get_ref().contains(['*', '?', '['])))
        {
            return Err(self.wrong(&it.name, "a good copy needs the `path` of one file"));
        }
        let copy = |good: &Text| {
            let path = self.folder.join(good.get_ref());
            let bytes = reprise_base::read(&path, GOOD_COPY_MIB).map_err(|why| {
                self.wrong(good, format!("cannot read {}: {why}", path.display()))
            })?;
            Ok::<_, String>((path, bytes))
        };
        let good = it.good.as_ref().map(copy).transpose()?;
        if matches!(it.kind, Some(Kind::Program | Kind::Library)) && it.path.is_some() {
            let names = |(_, bytes): &(_, Vec<u8>)| {
                symbol_names::<FileHeader64<LE>>(bytes)
                    .or_else(|| symbol_names::<FileHeader32<LE>>(bytes))
            };
            self.known = self
                .known
                .take()
                .zip(good.as_ref().and_then(names))
                .map(|(known, more)| known.into_iter().chain(more).collect());
        }
        Ok(Cause {
            name: it.name.get_ref().clone(),
            line: self.line(&it.name),
            kind: it.kind,
            prior: it
                .prior
                .as_ref()
                .map_or(Ok(USUAL_PRIOR), |prior| self.chance(prior))?,
            path: it.path.as_ref().map(|path| self.paths(path)).transpose()?,
            good_size: good.as_ref().map(|(_, bytes)| bytes.len() as u64),
            good: good.map(|(path, bytes)| (path, blake3::hash(&bytes).to_string())),
            compromises: self.links(&it.compromises)?,
        })
    }

    fn method(&self, it: &source::Method) -> Result<Method> {
        let amount = |given: Option<&Spanned<f64>>| match given {
            Some(amount) if !amount.get_ref().is_finite() => {
                Err(self.wrong(amount, "it must be a finite number"))
            }
            _ => Ok(given.map_or(0.0, |amount| *amount.get_ref())),
        };
        Ok(Method {
            name: it.name.get_ref().clone(),
            goal: it.goal.clone(),
            benefit: amount(Some(&it.benefit))?,
            cost: amount(it.cost.as_ref())?,
            failure_cost: amount(it.failure_cost.as_ref())?,
            needs: it
                .needs
                .iter()
                .map(|name| self.resource_called(name.get_ref(), name))
                .collect::<Result<_>>()?,
            select: it.select.clone(),
        })
    }
}

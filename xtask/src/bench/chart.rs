//! A bar chart of seconds, as SVG.

use std::fmt::Write;

const COLOURS: [&str; 3] = ["#9aa0a6", "#1a73e8", "#34a853"];
const LEFT: usize = 80;
const LONGEST: f64 = 480.0;
const BAR: usize = 14;

/// A group of bars for each workload, with one bar for each of the `legend`'s names.
pub fn draw(legend: [&str; 3], workloads: &[(&str, [f64; 3])]) -> String {
    let top = |group: usize| 40 + group * (3 * BAR + 12);
    let mut svg = format!(
        "<svg xmlns='http://www.w3.org/2000/svg' width='640' height='{}' \
         font-family='sans-serif' font-size='12'>\n\
         <rect width='100%' height='100%' fill='white'/>\n",
        top(workloads.len()),
    );
    let mut bar = |x: usize, y: usize, width: f64, colour: &str, label: &str| {
        writeln!(
            svg,
            "<rect x='{x}' y='{y}' width='{width:.0}' height='{}' fill='{colour}'/>\
             <text x='{:.0}' y='{}'>{label}</text>",
            BAR - 2,
            x as f64 + width + 5.0,
            y + BAR - 4,
        )
        .expect("a string takes any text");
    };
    for (index, (name, colour)) in legend.into_iter().zip(COLOURS).enumerate() {
        bar(LEFT + 160 * index, 12, 12.0, colour, name);
    }
    let slowest = workloads
        .iter()
        .flat_map(|(_, seconds)| *seconds)
        .fold(0.0, f64::max);
    for (group, (name, seconds)) in workloads.iter().enumerate() {
        bar(8, top(group) + BAR, 0.0, "none", name);
        for (index, (seconds, colour)) in seconds.iter().zip(COLOURS).enumerate() {
            bar(
                LEFT,
                top(group) + index * BAR,
                LONGEST * seconds / slowest,
                colour,
                &format!("{seconds:.1} s"),
            );
        }
    }
    svg + "</svg>\n"
}

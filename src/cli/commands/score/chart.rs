//! Charts, as SVG.

use std::ops::Range;

use anyhow::Result;
use plotters::coord::Shift;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

use crate::text;

/// The rest are left out, so callers put the best first.
const MAX_SERIES: usize = 12;
const MAX_BARS: usize = 40;
const COLOURS: [u32; MAX_SERIES] = [
    0x1a73e8, 0xe8710a, 0x188038, 0xd93025, 0x9334e6, 0x8d6e63, 0xe52592, 0x12a4af, 0x9e9d24,
    0x5f6368, 0x174ea6, 0xf9ab00,
];
const FONT: (&str, u32) = ("sans-serif", 16);

/// One line chart.
pub struct Panel {
    pub title: String,
    pub axes: [&'static str; 2],
    pub series: Vec<(String, Vec<(f64, f64)>)>,
    pub legend: SeriesLabelPosition,
}

fn colour(index: usize) -> RGBColor {
    let [_, red, green, blue] = COLOURS[index].to_be_bytes();
    RGBColor(red, green, blue)
}

/// An axis that holds zero and all of these values.
fn span(values: impl Iterator<Item = f64>) -> Range<f64> {
    let (least, most) = values.fold((0f64, 0f64), |(least, most), value| {
        (least.min(value), most.max(value))
    });
    least..if most > least { most } else { least + 1.0 }
}

fn draw(
    size: (u32, u32),
    paint: impl FnOnce(&DrawingArea<SVGBackend, Shift>) -> Result<()>,
) -> Result<String> {
    let mut svg = String::new();
    let area = SVGBackend::with_string(&mut svg, size).into_drawing_area();
    area.fill(&WHITE)?;
    paint(&area)?;
    area.present()?;
    drop(area);
    Ok(svg)
}

/// Draws line charts side by side.
pub fn lines(panels: &[Panel]) -> Result<String> {
    draw((if panels.len() > 1 { 1100 } else { 900 }, 500), |area| {
        for (
            Panel {
                title,
                axes,
                series,
                legend,
            },
            area,
        ) in panels.iter().zip(area.split_evenly((1, panels.len())))
        {
            let series = &series[..series.len().min(MAX_SERIES)];
            let points = || series.iter().flat_map(|(_, points)| points);
            let mut builder = ChartBuilder::on(&area);
            builder
                .caption(title, ("sans-serif", 20))
                .margin(20)
                .x_label_area_size(45)
                .y_label_area_size(70);
            let mut chart = builder
                .build_cartesian_2d(span(points().map(|it| it.0)), span(points().map(|it| it.1)))?;
            let label = |value: &f64| ((value * 1e6).round() / 1e6 + 0.0).to_string();
            let mut mesh = chart.configure_mesh();
            mesh.max_light_lines(0)
                .bold_line_style(BLACK.mix(0.1))
                .label_style(FONT)
                .x_desc(axes[0])
                .y_desc(axes[1]);
            mesh.x_label_formatter(&label)
                .y_label_formatter(&label)
                .draw()?;
            for (index, (name, points)) in series.iter().enumerate() {
                let style = colour(index).stroke_width(2);
                let line = chart.draw_series(LineSeries::new(points.iter().copied(), style))?;
                line.label(text::line(name))
                    .legend(move |(x, y)| PathElement::new([(x, y), (x + 20, y)], style));
            }
            chart
                .configure_series_labels()
                .position(legend.clone())
                .label_font(FONT)
                .background_style(WHITE.mix(0.8))
                .draw()?;
        }
        Ok(())
    })
}

pub fn bars(title: &str, bars: impl Iterator<Item = (String, f64)>) -> Result<String> {
    let bars = Vec::from_iter(bars.take(MAX_BARS));
    draw((900, 120 + 26 * bars.len() as u32), |area| {
        let mut builder = ChartBuilder::on(area);
        builder
            .caption(title, ("sans-serif", 20))
            .margin(20)
            .margin_left(180)
            .x_label_area_size(30);
        let mut chart = builder.build_cartesian_2d(
            span(bars.iter().map(|bar| bar.1)),
            -(bars.len() as f64)..0.0,
        )?;
        let mut mesh = chart.configure_mesh();
        mesh.disable_y_mesh()
            .max_light_lines(1)
            .light_line_style(TRANSPARENT)
            .bold_line_style(BLACK.mix(0.1));
        mesh.label_style(FONT).draw()?;
        let style = TextStyle::from(FONT).pos(Pos::new(HPos::Right, VPos::Center));
        for (row, (name, length)) in bars.iter().enumerate() {
            let middle = -0.5 - row as f64;
            chart.draw_series([Rectangle::new(
                [(0.0, middle - 0.35), (*length, middle + 0.35)],
                colour(0).filled(),
            )])?;
            let (x, y) = chart.backend_coord(&(0.0, middle));
            area.draw_text(&text::line(name), &style, (x - 8, y))?;
        }
        Ok(())
    })
}

//! SVG charts. Each paints its own background, so it reads the same on a light or a dark page.

use anyhow::Result;
use plotters::coord::Shift;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

use crate::launch::Side;
use crate::measure::Measurement;
use crate::series::Series;
use crate::table::{count, duration, factor};

type Area<'a> = DrawingArea<SVGBackend<'a>, Shift>;

const WIDTH: u32 = 900;
const HEADING_HEIGHT: u32 = 64;
const BAR_HEIGHT: u32 = 24;
/// How many of the best rows are drawn, and how many of the worst.
const ROWS_AT_EACH_END: usize = 8;
const PANEL_HEIGHT: u32 = 360;
const AXIS_HEIGHT: u32 = 48;
const LABEL_WIDTH: f64 = 50.0;

const INK: RGBColor = RGBColor(0x24, 0x29, 0x2f);
const GRID: RGBColor = RGBColor(0xe2, 0xe5, 0xe9);

/// Distinct under the common kinds of colour blindness.
fn colour(side: Side) -> RGBColor {
    match side {
        Side::Kernel => RGBColor(0xd5, 0x5e, 0x00),
        Side::Shim => RGBColor(0x00, 0x72, 0xb2),
        Side::SingleCounter | Side::Floor => RGBColor(0x00, 0x9e, 0x73),
    }
}

fn font(size: u32) -> TextStyle<'static> {
    ("sans-serif", size).into_font().color(&INK)
}

/// Draws the heading, which names the bare system call's cost, and then the body below it.
fn canvas<'a>(
    title: &str,
    rows: impl IntoIterator<Item = &'a Measurement>,
    height: u32,
    body: impl FnOnce(&Area<'_>) -> Result<()>,
) -> Result<String> {
    let mut bare = Series::default();
    rows.into_iter().for_each(|row| bare.push(row.system_call_ns.median()));
    let note = format!("A bare system call costs {} on this machine.", duration(bare.median()));

    let mut svg = String::new();
    {
        let size = (WIDTH, HEADING_HEIGHT + height);
        let root = SVGBackend::with_string(&mut svg, size).into_drawing_area();
        root.fill(&WHITE)?;
        root.draw_text(title, &font(24), (20, 16))?;
        root.draw_text(&note, &font(16), (20, 43))?;
        body(&root.split_vertically(HEADING_HEIGHT).1)?;
        root.present()?;
    }
    Ok(svg)
}

/// A label and a speed-up for each line of the chart. One line, with none, stands for the middle.
fn both_ends(rows: &[Measurement]) -> Vec<(String, Option<Series>)> {
    let mut ranked: Vec<_> = rows.iter().map(|row| (&row.label, row.speed_up("ns"))).collect();
    ranked.sort_by(|(_, a), (_, b)| b.median().total_cmp(&a.median()));
    let mut lines: Vec<_> =
        ranked.into_iter().map(|(label, ratio)| (label.clone(), Some(ratio))).collect();
    let middle = ROWS_AT_EACH_END..rows.len().saturating_sub(ROWS_AT_EACH_END);
    if !middle.is_empty() {
        let label = format!("({} more in between)", middle.len());
        lines.splice(middle, [(label, None)]);
    }
    lines
}

/// Bars for the highest and lowest speed-ups, from 1 on a logarithmic axis, with their spreads.
pub fn best_and_worst(title: &str, rows: &[Measurement]) -> Result<String> {
    let lines = both_ends(rows);
    let ratios = || lines.iter().filter_map(|(_, ratio)| ratio.as_ref());
    let least = ratios().map(Series::min).fold(0.6, f64::min);
    let most = ratios().map(Series::max).fold(2.0, f64::max);
    let height = lines.len() as f64;

    canvas(title, rows, BAR_HEIGHT * lines.len() as u32 + AXIS_HEIGHT + 10, |area| {
        let span = (least / 1.2..most * 3.0).log_scale();
        let mut chart = ChartBuilder::on(area)
            .margin_left(350)
            .margin_right(20)
            .margin_bottom(10)
            .x_label_area_size(AXIS_HEIGHT)
            .build_cartesian_2d(
                span.with_key_points(ticks(least / 1.2, most * 3.0)),
                0.0..height,
            )?;
        chart
            .configure_mesh()
            .disable_y_mesh()
            .max_light_lines(0)
            .bold_line_style(GRID)
            .label_style(font(16))
            .x_label_formatter(&|ratio| format!("{ratio}×"))
            .x_desc("Kernel's time divided by the shim's: median and range")
            .draw()?;

        let plot = chart.plotting_area();
        let beside = |side| font(16).pos(Pos::new(side, VPos::Center));
        for (position, (label, ratio)) in lines.iter().enumerate() {
            let y = height - position as f64 - 0.5;
            let (left, top) = area.get_base_pixel();
            let edge = chart.backend_coord(&(least / 1.2, y));
            area.draw_text(label, &beside(HPos::Right), (edge.0 - left - 8, edge.1 - top))?;

            let Some(ratio) = ratio else { continue };
            let median = ratio.median();
            let winner = if median >= 1.0 { Side::Shim } else { Side::Kernel };
            let corners = [(median.min(1.0), y + 0.35), (median.max(1.0), y - 0.35)];
            plot.draw(&Rectangle::new(corners, colour(winner).mix(0.75).filled()))?;
            plot.draw(&PathElement::new([(ratio.min(), y), (ratio.max(), y)], INK))?;
            let figure = Text::new(factor(median) + "×", (6, 0), beside(HPos::Left));
            plot.draw(&(EmptyElement::at((ratio.max().max(1.0), y)) + figure))?;
        }
        Ok(plot.draw(&PathElement::new([(1.0, 0.0), (1.0, height)], INK))?)
    })
}

/// Time against size, both logarithmic, with a line for each side.
pub struct Panel<'a> {
    pub title: &'a str,
    pub sizes_are: &'a str,
    /// Each size, its measurement, and what to multiply the measurement's `ns` by.
    pub points: Vec<(u64, &'a Measurement, f64)>,
}

pub fn panels(title: &str, sides: &[Side], panels: &[Panel<'_>]) -> Result<String> {
    let points = || panels.iter().flat_map(|panel| &panel.points);
    let times = points().flat_map(|&(_, row, factor)| {
        sides.iter().map(move |&side| row.of(side, "ns").median() * factor)
    });
    let (least, most) = times.fold((f64::INFINITY, 0.0), |(a, b), t| (t.min(a), t.max(b)));

    canvas(title, points().map(|point| point.1), PANEL_HEIGHT, |area| {
        let (legend, plots) = area.split_vertically(26);
        draw_legend(&legend, sides)?;
        let areas = plots.split_evenly((1, panels.len()));
        let mut pairs = areas.iter().zip(panels);
        pairs.try_for_each(|(area, panel)| draw_panel(area, panel, sides, least / 1.5, most * 1.5))
    })
}

fn draw_legend(area: &Area<'_>, sides: &[Side]) -> Result<()> {
    for (&side, x) in sides.iter().zip((20..).step_by(100)) {
        area.draw(&Rectangle::new([(x, 10), (x + 20, 14)], colour(side).filled()))?;
        area.draw_text(
            side.name(),
            &font(16).pos(Pos::new(HPos::Left, VPos::Center)),
            (x + 26, 12),
        )?;
    }
    Ok(())
}

fn draw_panel(
    area: &Area<'_>,
    panel: &Panel<'_>,
    sides: &[Side],
    low: f64,
    high: f64,
) -> Result<()> {
    let sizes: Vec<f64> = panel.points.iter().map(|point| point.0 as f64).collect();
    let span = sizes[0] / 1.2..sizes[sizes.len() - 1] * 1.2;
    // Of two sizes whose labels would collide, label the larger.
    let closest =
        (span.end / span.start).powf(LABEL_WIDTH / f64::from(area.dim_in_pixel().0 - 100));
    let crowded = |size: f64| sizes.iter().any(|&other| other > size && other / size < closest);
    let labelled = sizes.iter().copied().filter(|&size| !crowded(size)).collect();
    let mut chart = ChartBuilder::on(area)
        .caption(panel.title, font(18))
        .margin(10)
        .margin_right(24)
        .x_label_area_size(AXIS_HEIGHT)
        .y_label_area_size(64)
        .build_cartesian_2d(
            span.log_scale().with_key_points(labelled),
            (low..high).log_scale().with_key_points(ticks(low, high)),
        )?;
    chart
        .configure_mesh()
        .max_light_lines(0)
        .bold_line_style(GRID)
        .label_style(font(14))
        .x_label_formatter(&|&size| count(size as u64))
        .y_label_formatter(&|&time| duration(time).replace(".00 ", " ").replace(".0 ", " "))
        .x_desc(panel.sizes_are)
        .draw()?;
    for &side in sides {
        let line = panel
            .points
            .iter()
            .map(|&(size, row, factor)| (size as f64, row.of(side, "ns").median() * factor));
        chart.draw_series(
            LineSeries::new(line, colour(side).filled().stroke_width(2)).point_size(3),
        )?;
    }
    Ok(())
}

/// Powers of ten, and over a short span their doubles and fifths too.
fn ticks(low: f64, high: f64) -> Vec<f64> {
    let steps: &[f64] = if high / low < 3000.0 { &[1.0, 2.0, 5.0] } else { &[1.0] };
    let decades = low.log10().floor() as i32..=high.log10().floor() as i32;
    let ticks = decades.flat_map(|decade| steps.iter().map(move |step| step * 10_f64.powi(decade)));
    ticks.filter(|tick| (low..=high).contains(tick)).collect()
}

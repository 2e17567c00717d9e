//! The chart: index and sequence over time, and reuse distance against population.

use anyhow::Result;
use plotters::coord::Shift;
use plotters::coord::ranged1d::ValueFormatter;
use plotters::element::DashedPathElement;
use plotters::prelude::*;

use super::history::History;
use super::id::Mode;
use super::policy::Policy;
use super::report::Report;
use super::trial::{Record, Trial};
use crate::output::{escape, number};

type Area<'a> = DrawingArea<SVGBackend<'a>, Shift>;
type Point = (f64, f64);

const WIDTH: u32 = 960;
const HEADING_HEIGHT: u32 = 150;
const PANEL_HEIGHT: u32 = 300;
const FONT: &str = "sans-serif";
const DASH: u32 = 7;
const GAP: u32 = 4;
/// Lines are thinned to about this many points.
const DETAIL: usize = 600;

#[derive(Clone, Copy, PartialEq)]
enum Source {
    Kernel,
    Shim,
    Simulated(Policy),
}

struct Series {
    source: Source,
    points: Vec<Point>,
}

/// `first` is the history that the report's first trial played.
pub fn draw(report: &Report, mode: Mode, first: &History) -> Result<String> {
    let has_curve =
        report.histories.iter().any(|trial| distance_point(trial, &trial.shim).is_some());
    let height = HEADING_HEIGHT + PANEL_HEIGHT * if has_curve { 2 } else { 1 };
    let mut svg = String::new();
    let page = SVGBackend::with_string(&mut svg, (WIDTH, height)).into_drawing_area();
    page.fill(&WHITE)?;
    let (heading, panels) = page.split_vertically(HEADING_HEIGHT);
    let (over_time, by_population) = panels.split_vertically(PANEL_HEIGHT);
    let (left, right) = over_time.split_horizontally(WIDTH / 2);

    draw_heading(&heading, report)?;
    let openings = openings(&report.histories[0], mode, first);
    let name = escape(&first.name);
    draw_over_time(&left, &format!("Index ({name})"), &openings, |id| mode.index(id))?;
    draw_over_time(&right, &format!("Sequence ({name})"), &openings, |id| mode.sequence(id))?;
    if has_curve {
        draw_distances(&by_population, report, mode)?;
    }
    page.present()?;
    drop((page, heading, panels, over_time, by_population, left, right));
    Ok(svg)
}

impl Source {
    fn label(self, report: &Report) -> String {
        match self {
            Self::Kernel => format!("Linux {}", escape(&report.kernel.release)),
            Self::Shim => "sysvshim".to_owned(),
            Self::Simulated(policy) => format!("simulated: {}", policy.description()),
        }
    }

    /// Lines that coincide stay visible: a thin one is drawn over a broad one.
    fn style(self) -> ShapeStyle {
        match self {
            Self::Kernel => RGBColor(166, 206, 240).stroke_width(8),
            Self::Shim => RGBColor(0, 60, 130).stroke_width(2),
            Self::Simulated(Policy::Eager) => RGBColor(245, 190, 110).stroke_width(5),
            Self::Simulated(Policy::Conserving) => RGBColor(170, 50, 0).stroke_width(2),
            Self::Simulated(Policy::WholeTable) => RGBColor(0, 140, 100).stroke_width(2),
        }
    }
}

fn records(trial: &Trial) -> impl Iterator<Item = (Source, &Record)> {
    trial.kernel.iter().map(|kernel| (Source::Kernel, kernel)).chain([(Source::Shim, &trial.shim)])
}

fn draw_heading(area: &Area, report: &Report) -> Result<()> {
    let title = "Which IDs are handed out, and how soon one returns";
    area.draw(&Text::new(title, (24, 16), (FONT, 26).into_font().style(FontStyle::Bold)))?;
    area.draw(&Text::new(report.verdict(), (24, 48), (FONT, 17)))?;
    let real: Vec<_> = records(&report.histories[0]).map(|(source, _)| source).collect();
    for (left, sources) in [(24, &*real), (WIDTH as i32 / 2, &Policy::ALL.map(Source::Simulated))] {
        for (source, row) in sources.iter().zip(0..) {
            let middle = 88 + 21 * row;
            let sample = [(left, middle), (left + 40, middle)];
            match source {
                Source::Simulated(_) => {
                    area.draw(&DashedPathElement::new(sample, DASH, GAP, source.style()))?
                }
                _ => area.draw(&PathElement::new(sample, source.style()))?,
            }
            area.draw(&Text::new(source.label(report), (left + 50, middle - 6), (FONT, 17)))?;
        }
    }
    Ok(())
}

/// The first IDs from every source, up to the shim's fourth advance of the sequence.
fn openings(trial: &Trial, mode: Mode, history: &History) -> Vec<(Source, Vec<u32>)> {
    let shown = trial.shim.opening.iter().take_while(|&&id| mode.sequence(id) < 4).count();
    let simulated = Policy::ALL
        .map(|policy| (Source::Simulated(policy), policy.ids(mode, history, trial.kind, shown)));
    let real = records(trial)
        .map(|(source, record)| (source, record.opening.iter().copied().take(shown).collect()));
    simulated.into_iter().chain(real).collect()
}

fn draw_over_time(
    area: &Area,
    title: &str,
    openings: &[(Source, Vec<u32>)],
    part: impl Fn(u32) -> u32,
) -> Result<()> {
    let all = openings.iter().map(|(source, ids)| {
        let points = ids.iter().zip(0..).map(|(&id, time)| (f64::from(time), f64::from(part(id))));
        Series { source: *source, points: points.collect() }
    });
    let all: Vec<_> = all.collect();
    let (right, _) = extent(all.iter());
    // The real lines set the scale, and the simulated ones may leave the panel.
    let (_, top) = extent(all.iter().filter(|it| !matches!(it.source, Source::Simulated(_))));
    let top = (top * 1.5).max(5.0);
    let mut chart = frame(area, title).build_cartesian_2d(0.0..right.max(5.0), -top / 30.0..top)?;
    draw_axes(&mut chart, "creations", "")?;
    for Series { source, points } in &all {
        let inside = points.iter().take_while(|&&(_, value)| value <= top).count();
        draw_line(&mut chart, *source, &corners(&points[..inside]))?;
    }
    Ok(())
}

/// Leaves out the points that lie on a straight line, and thins the rest if they are still many.
fn corners(points: &[Point]) -> Vec<Point> {
    let bends = points.windows(3).filter(|three| three[0].1 + three[2].1 != 2.0 * three[1].1);
    let bends: Vec<_> = bends.map(|three| &three[1]).collect();
    let thinned = bends.iter().copied().step_by(bends.len() / DETAIL + 1);
    points.first().into_iter().chain(thinned).chain(points.last()).copied().collect()
}

fn distance_point(trial: &Trial, record: &Record) -> Option<Point> {
    // The churned object counts too, which also keeps the point on a logarithmic axis.
    Some((f64::from(trial.population? + 1), record.reuse?.creations as f64))
}

fn draw_distances(area: &Area, report: &Report, mode: Mode) -> Result<()> {
    let mut trials: Vec<_> = report.histories.iter().filter(|it| it.population.is_some()).collect();
    trials.sort_by_key(|trial| trial.population);
    let simulated = Policy::ALL.map(|policy| {
        let populations = trials.iter().filter_map(|trial| trial.population);
        let points = populations
            .filter_map(|size| Some((f64::from(size + 1), policy.distance(mode, size)? as f64)));
        Series { source: Source::Simulated(policy), points: points.collect() }
    });
    let real = [Source::Kernel, Source::Shim].map(|source| {
        let points = trials.iter().filter_map(|trial| {
            distance_point(trial, records(trial).find(|&(found, _)| found == source)?.1)
        });
        Series { source, points: points.collect() }
    });
    let all: Vec<_> = simulated.into_iter().chain(real).collect();

    let bottom = f64::from(mode.sequences()) / 3.0;
    let title =
        "Reuse distance (filled: an ID came back; hollow: projected from the sequence's pace)";
    let mut chart =
        frame(area, title).build_cartesian_2d((0.9..4e4).log_scale(), (bottom..6e9).log_scale())?;
    draw_axes(&mut chart, "live objects", "creations")?;
    for Series { source, points } in &all {
        draw_line(&mut chart, *source, points)?;
    }
    for trial in trials {
        let Some(point) = distance_point(trial, &trial.shim) else { continue };
        let (outline, measured) =
            (Source::Shim.style(), trial.shim.reuse.is_some_and(|it| it.measured));
        let inside = if measured { outline.filled() } else { WHITE.filled() };
        chart.draw_series([Circle::new(point, 5, inside), Circle::new(point, 5, outline)])?;
    }
    Ok(())
}

fn extent<'a>(all: impl Iterator<Item = &'a Series>) -> Point {
    let points = all.flat_map(|series| &series.points);
    points.fold((0.0, 0.0), |(right, top), &(x, y)| (x.max(right), y.max(top)))
}

fn frame<'a, 'b>(area: &'a Area<'b>, title: &str) -> ChartBuilder<'a, 'static, SVGBackend<'b>> {
    let mut builder = ChartBuilder::on(area);
    builder.caption(title, (FONT, 19)).margin(12).margin_right(30);
    builder.x_label_area_size(42).y_label_area_size(70);
    builder
}

type Chart<'a, 'b, X, Y> = ChartContext<'a, SVGBackend<'b>, Cartesian2d<X, Y>>;

fn draw_axes<X, Y>(chart: &mut Chart<X, Y>, across: &str, up: &str) -> Result<()>
where
    X: Ranged<ValueType = f64> + ValueFormatter<f64>,
    Y: Ranged<ValueType = f64> + ValueFormatter<f64>,
{
    let mut mesh = chart.configure_mesh();
    mesh.x_desc(across).y_desc(up).label_style((FONT, 15)).x_labels(6).y_labels(9);
    mesh.x_label_formatter(&tick).y_label_formatter(&tick);
    Ok(mesh.max_light_lines(0).bold_line_style(RGBColor(230, 230, 230)).draw()?)
}

fn draw_line<X, Y>(chart: &mut Chart<X, Y>, source: Source, points: &[Point]) -> Result<()>
where
    X: Ranged<ValueType = f64>,
    Y: Ranged<ValueType = f64>,
{
    let (points, style) = (points.to_vec(), source.style());
    match source {
        Source::Simulated(_) => {
            chart.draw_series(DashedLineSeries::new(points, DASH, GAP, style))?
        }
        _ => chart.draw_series(LineSeries::new(points, style))?,
    };
    Ok(())
}

fn tick(&value: &f64) -> String {
    match value {
        1e9.. => format!("{:.0} G", value / 1e9),
        1e6.. => format!("{:.0} M", value / 1e6),
        1e5.. => format!("{:.0} k", value / 1e3),
        _ if (value - value.round()).abs() > 1e-6 => String::new(),
        _ => number(value.round() as u64),
    }
}

//! Tables that read well on a terminal and are Markdown too, and the numbers in them.

use comfy_table::CellAlignment;
use comfy_table::presets::ASCII_MARKDOWN;

use crate::launch::Side;
use crate::measure::Measurement;
use crate::series::Series;

/// A column's heading, and its cell in one row.
pub type Cell = (String, String);

pub fn cell(heading: &str, text: String) -> Cell {
    (heading.to_owned(), text)
}

/// A row for each item: its measurement's label, its cells, and the bare system call's cost.
pub fn table<'a, T: AsRef<Measurement> + 'a>(
    first_heading: &str,
    items: impl IntoIterator<Item = &'a T>,
    cells: impl Fn(&T) -> Vec<Cell>,
) -> String {
    let mut table = comfy_table::Table::new();
    table.load_preset(ASCII_MARKDOWN);
    for item in items {
        let measurement = item.as_ref();
        let mut row = vec![cell(first_heading, measurement.label.clone())];
        row.extend(cells(item));
        row.push(cell("Bare call", time(&measurement.system_call_ns)));
        let (headings, texts): (Vec<_>, Vec<_>) = row.into_iter().unzip();
        table.set_header(headings).add_row(texts);
    }
    for column in table.column_iter_mut().skip(1) {
        column.set_cell_alignment(CellAlignment::Right);
    }
    table.to_string()
}

impl AsRef<Self> for Measurement {
    fn as_ref(&self) -> &Self {
        self
    }
}

/// A cell for the kernel and one for the shim.
pub fn on_both(row: &Measurement, heading: &str, text: impl Fn(Side) -> String) -> Vec<Cell> {
    let text = |side| if row.ran_on(side) { text(side) } else { "not run".to_owned() };
    [("Kernel", Side::Kernel), ("Shim", Side::Shim)]
        .map(|(name, side)| cell(format!("{name} {heading}").trim_end(), text(side)))
        .into()
}

pub fn times_on_both(row: &Measurement, heading: &str, metric: &str) -> Vec<Cell> {
    on_both(row, heading, |side| time(row.of(side, metric)))
}

/// Time, speed-up and CPU time.
pub fn comparison(row: &Measurement) -> Vec<Cell> {
    let speed_up = vec![cell("Times faster", ratio(&row.speed_up("ns")))];
    [times_on_both(row, "", "ns"), speed_up, times_on_both(row, "CPU", "cpu_ns")].concat()
}

pub fn time(nanoseconds: &Series) -> String {
    duration(nanoseconds.median())
}

/// The median, then the least and the greatest.
pub fn with_spread(series: &Series, text: impl Fn(f64) -> String) -> String {
    let [median, min, max] = [series.median(), series.min(), series.max()].map(text);
    if min == max { median } else { format!("{median} ({min} to {max})") }
}

pub fn ratio(ratios: &Series) -> String {
    with_spread(ratios, factor)
}

/// A small ratio keeps two digits that are not zero.
pub fn factor(ratio: f64) -> String {
    let zeros =
        [0.0995, 0.00995, 0.000995, 0.0000995].iter().filter(|&&limit| ratio < limit).count();
    if zeros == 0 { three_digits(ratio) } else { format!("{ratio:.*}", zeros + 2) }
}

pub fn three_digits(value: f64) -> String {
    let decimals = [9.995, 99.95].iter().filter(|&&limit| value.abs() < limit).count();
    format!("{value:.decimals$}")
}

fn with_unit(mut value: f64, step: f64, units: [&str; 4]) -> String {
    let mut unit = 0;
    while value.abs().round() >= step && unit + 1 < units.len() {
        value /= step;
        unit += 1;
    }
    format!("{} {}", three_digits(value), units[unit])
}

pub fn duration(nanoseconds: f64) -> String {
    with_unit(nanoseconds, 1000.0, ["ns", "µs", "ms", "s"])
}

pub fn size(bytes: f64) -> String {
    with_unit(bytes, 1024.0, ["B", "KiB", "MiB", "GiB"])
}

/// With commas between thousands.
pub fn count(value: u64) -> String {
    match value {
        ..1000 => value.to_string(),
        _ => format!("{},{:03}", count(value / 1000), value % 1000),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_keep_three_digits_across_the_edges_of_units() {
        let times = [9.996, 99.96, 999.4, 999.6, -1500.0, 5.2e12].map(duration);
        assert_eq!(times, ["10.0 ns", "100 ns", "999 ns", "1.00 µs", "-1.50 µs", "5200 s"]);
        assert_eq!(
            [24.13, 0.76, 0.0231, 0.00052].map(factor),
            ["24.1", "0.76", "0.023", "0.00052"]
        );
        assert_eq!(size(6.0 * f64::from(1 << 30)), "6.00 GiB");
        assert_eq!([999, 1000, 16_000_016].map(count), ["999", "1,000", "16,000,016"]);
    }
}

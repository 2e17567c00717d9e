//! Copies results into the documentation. A section with no results keeps its published figures.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;

use crate::sections::Section;

const PAGE: &str = "performance.md";
/// Beside the page.
const ATTACHMENTS: &str = "bench";

pub fn publish(results: &Path, docs: &Path) -> Result<()> {
    let result = |name: &str| Some(results.join(name)).filter(|path| path.exists());
    let page_path = docs.join(PAGE);
    let mut page =
        fs::read_to_string(&page_path).with_context(|| page_path.display().to_string())?;
    let mut attachments = Vec::new();

    for &section in Section::value_variants() {
        let Some(tables) = result(&format!("{section}.md")) else { continue };
        let (chart, samples) = (format!("{section}.svg"), format!("{section}.json"));
        let mut figures = String::new();
        if result(&chart).is_some() {
            figures += &format!("![A chart of the figures below]({ATTACHMENTS}/{chart})\n\n");
            attachments.push(chart);
        }
        figures += &fs::read_to_string(tables)?;
        figures += &format!("[Every sample]({ATTACHMENTS}/{samples}).\n");
        attachments.push(samples);
        page = replace_figures(&page, section, &figures)?;
    }
    ensure!(!attachments.is_empty(), "no results in {}; run `make bench`", results.display());

    fs::create_dir_all(docs.join(ATTACHMENTS))?;
    for name in &attachments {
        let copy = docs.join(ATTACHMENTS).join(name);
        fs::copy(results.join(name), &copy).with_context(|| copy.display().to_string())?;
        println!("{}", copy.display());
    }
    fs::write(&page_path, page)?;
    println!("{}", page_path.display());
    Ok(())
}

fn replace_figures(page: &str, section: Section, figures: &str) -> Result<String> {
    let start = format!("<!-- figures: {section} -->\n");
    let end = format!("<!-- end: {section} -->\n");
    let missing = |marker: &str| format!("{PAGE} lacks the line {}", marker.trim_end());
    let (before, rest) = page.split_once(&start).with_context(|| missing(&start))?;
    let (_, after) = rest.split_once(&end).with_context(|| missing(&end))?;
    Ok(format!("{before}{start}\n{figures}\n{end}{after}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn publishing_replaces_only_the_figures_of_sections_with_results() {
        let directory = tempfile::tempdir().unwrap();
        let path = |name| directory.path().join(name);
        let other = "prose\n<!-- figures: scale -->\nkept\n<!-- end: scale -->\n";
        let page = format!("<!-- figures: keys -->\nstale\n<!-- end: keys -->\n{other}");
        for (name, text) in
            [(PAGE, &*page), ("keys.md", "fresh\n"), ("keys.json", "{}"), ("keys.svg", "<svg/>")]
        {
            fs::write(path(name), text).unwrap();
        }
        for _ in 0..2 {
            publish(directory.path(), directory.path()).unwrap();
        }
        let page = fs::read_to_string(path(PAGE)).unwrap();
        assert_eq!(page.matches("(bench/keys.svg)\n\nfresh\n").count(), 1, "{page}");
        assert!(!page.contains("stale") && page.ends_with(other), "{page}");
        assert_eq!(fs::read_to_string(path("bench/keys.svg")).unwrap(), "<svg/>");
    }

    #[test]
    fn a_missing_marker_is_an_error() {
        assert!(replace_figures("<!-- figures: keys -->\nprose\n", Section::Keys, "").is_err());
    }

    #[test]
    fn the_performance_page_has_a_place_for_every_section() {
        for &section in Section::value_variants() {
            replace_figures(include_str!("../../docs/performance.md"), section, "").unwrap();
        }
    }
}

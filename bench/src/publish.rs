//! Copies results into the documentation. A section with no results keeps its published figures.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};

use crate::sections::Section;

/// Beside the pages.
const ATTACHMENTS: &str = "bench";

pub fn publish(sections: &[Section], results: &Path, docs: &Path) -> Result<()> {
    let has_results = |section: &&Section| results.join(format!("{section}.md")).exists();
    let measured: Vec<_> = sections.iter().filter(has_results).collect();
    ensure!(!measured.is_empty(), "no results in {}; run `make bench`", results.display());
    fs::create_dir_all(docs.join(ATTACHMENTS))?;
    measured.into_iter().try_for_each(|&section| publish_section(section, results, docs))
}

fn publish_section(section: Section, results: &Path, docs: &Path) -> Result<()> {
    let (chart, samples) = (format!("{section}.svg"), format!("{section}.json"));
    let mut attachments = vec![&samples];
    let mut figures = String::new();
    if results.join(&chart).exists() {
        figures += &format!("![A chart of the figures below]({ATTACHMENTS}/{chart})\n\n");
        attachments.push(&chart);
    }
    figures += &fs::read_to_string(results.join(format!("{section}.md")))?;
    figures += &format!("[Every sample]({ATTACHMENTS}/{samples}).\n");

    let path = docs.join(section.page());
    let page = fs::read_to_string(&path).with_context(|| path.display().to_string())?;
    fs::write(&path, replace_figures(&page, section, &figures)?)?;
    for name in attachments {
        let copy = docs.join(ATTACHMENTS).join(name);
        fs::copy(results.join(name), &copy).with_context(|| copy.display().to_string())?;
    }
    println!("{section}: {}", path.display());
    Ok(())
}

fn replace_figures(page: &str, section: Section, figures: &str) -> Result<String> {
    let start = format!("<!-- figures: {section} -->\n");
    let end = format!("<!-- end: {section} -->\n");
    let missing = |marker: &str| format!("{} lacks the line {}", section.page(), marker.trim_end());
    let (before, rest) = page.split_once(&start).with_context(|| missing(&start))?;
    let (_, after) = rest.split_once(&end).with_context(|| missing(&end))?;
    Ok(format!("{before}{start}\n{figures}\n{end}{after}"))
}

#[cfg(test)]
mod tests {
    use clap::ValueEnum;

    use super::*;

    #[test]
    fn publishing_replaces_only_the_figures_of_chosen_sections_with_results() {
        let directory = tempfile::tempdir().unwrap();
        let path = |name| directory.path().join(name);
        let other = "prose\n<!-- figures: scale -->\nkept\n<!-- end: scale -->\n";
        let page = format!("<!-- figures: keys -->\nstale\n<!-- end: keys -->\n{other}");
        for (name, text) in [
            ("experiments.md", &*page),
            ("depth.md", "not asked for"),
            ("keys.md", "fresh\n"),
            ("keys.json", "{}"),
            ("keys.svg", "<svg/>"),
        ] {
            fs::write(path(name), text).unwrap();
        }
        for _ in 0..2 {
            publish(&[Section::Keys, Section::Scale], directory.path(), directory.path()).unwrap();
        }
        let page = fs::read_to_string(path("experiments.md")).unwrap();
        assert_eq!(page.matches("(bench/keys.svg)\n\nfresh\n").count(), 1, "{page}");
        assert!(!page.contains("stale") && page.ends_with(other), "{page}");
        assert_eq!(fs::read_to_string(path("bench/keys.svg")).unwrap(), "<svg/>");
    }

    #[test]
    fn a_missing_marker_is_an_error() {
        assert!(replace_figures("<!-- figures: keys -->\nprose\n", Section::Keys, "").is_err());
    }

    #[test]
    fn every_section_has_a_place_on_its_page() {
        let docs = Path::new(env!("CARGO_MANIFEST_DIR")).join("../docs");
        for &section in Section::value_variants() {
            let page = fs::read_to_string(docs.join(section.page())).unwrap();
            replace_figures(&page, section, "").unwrap();
        }
    }
}

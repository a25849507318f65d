//! The table as an SVG picture: one panel of bars for each load, each to its own linear scale.

use crate::load::Outcome;

const LABEL: usize = 210;
const PANEL: usize = 230;
const BAR: f64 = 160.0;
const ROW: usize = 26;

pub fn draw(table: &str) -> Outcome<()> {
    let cells = |line: &str| -> Vec<String> {
        line.trim_matches('|').split('|').map(|cell| cell.trim().to_owned()).collect()
    };
    let mut lines = table.lines().map(cells);
    let titles = lines.next().ok_or("the table is empty")?;
    let rows: Vec<_> = lines.skip(1).collect();

    let (width, height) = (LABEL + PANEL * (titles.len() - 1), ROW * (rows.len() + 2));
    println!(
        r#"<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" font-family="sans-serif" font-size="13">"#
    );
    println!(r#"<rect width="100%" height="100%" fill="white"/>"#);
    for (column, title) in titles.iter().enumerate() {
        let x = column.checked_sub(1).map_or(8, |panel| LABEL + PANEL * panel);
        println!(r#"<text x="{x}" y="{ROW}" font-weight="bold">{title}</text>"#);
        let rate = |row: &Vec<String>| row[column].parse::<f64>().ok();
        let highest = rows.iter().filter_map(rate).fold(0.0, f64::max);
        for (place, row) in rows.iter().enumerate() {
            let (y, length) = (ROW * (place + 2), rate(row).map(|rate| BAR * rate / highest));
            if let Some(length) = length {
                let (top, colour) = (y - 13, if place == 0 { "#c62828" } else { "#78909c" });
                println!(
                    r#"<rect x="{x}" y="{top}" width="{length:.1}" height="16" fill="{colour}"/>"#
                );
            }
            let x = x as f64 + length.map_or(0.0, |length| length + 5.0);
            println!(r#"<text x="{x:.0}" y="{y}">{}</text>"#, row[column]);
        }
    }
    println!("</svg>");
    Ok(())
}

//! Draws both runs over time, as an SVG.

use std::path::Path;

use anyhow::Result;
use plotters::coord::Shift;
use plotters::coord::ranged1d::{AsRangedCoord, ValueFormatter};
use plotters::prelude::*;

use super::traffic::{END, EVENTS, PHASES};
use super::{MOMENT, Trace, moments};

/// An orange and a blue that colour-blind readers can tell apart.
const COLOURS: [RGBColor; 2] = [RGBColor(213, 94, 0), RGBColor(0, 114, 178)];
const GREY: RGBColor = RGBColor(110, 110, 110);
const FONT: &str = "sans-serif";

type Area<'a> = DrawingArea<SVGBackend<'a>, Shift>;
type Line = (&'static str, Vec<(f64, f64)>);

pub fn draw(path: &Path, title: &str, traces: &[Trace; 2]) -> Result<()> {
    let lines = |figure: fn(&Trace, f64, f64) -> f64| {
        traces.each_ref().map(|trace| {
            (
                trace.name,
                moments(0.0, END)
                    .map(|from| (from + MOMENT / 2.0, figure(trace, from, from + MOMENT)))
                    .collect(),
            )
        })
    };
    let rates = lines(|trace, from, to| trace.load(from, to).0 as f64 / MOMENT);
    let peaks = lines(|trace, from, to| trace.load(from, to).1 as f64);
    let p99s = lines(|trace, from, to| trace.p99(from, to).max(0.1));

    let page = SVGBackend::new(path, (960, 720)).into_drawing_area();
    page.fill(&WHITE)?;
    let panels = page.margin(8, 4, 4, 12).titled(title, (FONT, 22))?.split_evenly((3, 1));
    panel(&panels[0], "Origin queries a second", 0.0..top(&rates) * 1.25, &rates, true)?;
    panel(&panels[1], "Origin queries running or queued", 0.0..top(&peaks) * 1.1, &peaks, false)?;
    panel(&panels[2], "Caller p99, ms (log scale)", (0.1..top(&p99s) * 2.0).log_scale(), &p99s, false)?;
    Ok(page.present()?)
}

fn top(lines: &[Line]) -> f64 {
    lines.iter().flat_map(|(_, points)| points).fold(1.0, |top, &(_, y)| y.max(top))
}

fn panel<Y>(area: &Area, caption: &str, range: Y, lines: &[Line], with_names: bool) -> Result<()>
where
    Y: AsRangedCoord<Value = f64>,
    Y::CoordDescType: ValueFormatter<f64>,
{
    let mut chart = ChartBuilder::on(area)
        .caption(caption, (FONT, 18))
        .margin_top(8)
        .x_label_area_size(26)
        .y_label_area_size(56)
        .build_cartesian_2d(0.0..END, range)?;
    chart
        .configure_mesh()
        .disable_x_mesh()
        .max_light_lines(0)
        .bold_line_style(GREY.mix(0.2))
        .label_style((FONT, 15))
        .y_labels(6)
        .x_label_formatter(&|second| format!("{second} s"))
        .y_label_formatter(&|y| if *y > 0.0 && *y < 1.0 { format!("{y:.1}") } else { format!("{y:.0}") })
        .draw()?;

    let heights = chart.y_range();
    for (at, (name, ..)) in EVENTS.into_iter().zip(&PHASES[1..]) {
        chart.draw_series([PathElement::new([(at, heights.start), (at, heights.end)], GREY.mix(0.6))])?;
        if with_names {
            let label = Text::new(*name, (4, 2), (FONT, 15).into_font().color(&GREY));
            chart.draw_series([EmptyElement::at((at, heights.end)) + label])?;
        }
    }
    for ((name, points), colour) in lines.iter().zip(COLOURS) {
        let style = colour.stroke_width(2);
        let series = chart.draw_series([PathElement::new(points.clone(), style)])?;
        series.label(*name).legend(move |(x, y)| PathElement::new([(x, y), (x + 18, y)], style));
    }
    if with_names {
        let mut legend = chart.configure_series_labels();
        legend.position(SeriesLabelPosition::Coordinate(340, 30)).label_font((FONT, 16)).draw()?;
    }
    Ok(())
}

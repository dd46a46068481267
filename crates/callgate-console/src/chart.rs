//! The geometry of the charts. The templates draw them as inline SVG.

use std::f64::consts::TAU;

use callgate_policy::manifest::Axis;

/// The highest level of a risk axis.
const RINGS: u8 = 3;
const RADIUS: f64 = 92.0;

/// Drawn around the origin.
pub struct Radar {
    pub grid: String,
    pub shape: String,
    pub labels: Vec<Label>,
    /// The same in words, for those who cannot see it.
    pub summary: String,
}

pub struct Label {
    pub text: &'static str,
    pub x: f64,
    pub y: f64,
    pub anchor: &'static str,
}

impl Radar {
    /// The levels are in the order of [`Axis::ALL`].
    pub fn new(levels: impl IntoIterator<Item = u8>) -> Self {
        let axes: Vec<_> = Axis::ALL.iter().map(|axis| axis.as_str()).zip(levels).collect();
        let at = |index: usize, radius: f64| {
            let (sin, cos) = (TAU * index as f64 / axes.len() as f64).sin_cos();
            ((radius * sin).round(), (-radius * cos).round())
        };
        // Level 0 has a ring of its own, or a lone raised axis would enclose nothing.
        let corner = |index: usize, level: u8| {
            let (x, y) = at(index, RADIUS * (f64::from(level) + 0.5) / (f64::from(RINGS) + 0.5));
            format!("{x},{y} ")
        };
        let indices = || 0..axes.len();
        let rings = (0..=RINGS).map(|ring| format!("M{}Z", String::from_iter(indices().map(|i| corner(i, ring)))));
        let spokes = indices().map(|index| format!("M{}{}", corner(index, 0), corner(index, RINGS)));
        let label = |(index, (text, _)): (usize, &(&'static str, u8))| {
            let (x, y) = at(index, RADIUS + 12.0);
            let anchor = match x {
                ..-1.0 => "end",
                1.0.. => "start",
                _ => "middle",
            };
            Label { text, x, y: y + 4.0, anchor }
        };
        Self {
            grid: rings.chain(spokes).collect(),
            shape: axes.iter().enumerate().map(|(index, (_, level))| corner(index, *level)).collect(),
            labels: axes.iter().enumerate().map(label).collect(),
            summary: Vec::from_iter(axes.iter().map(|(name, level)| format!("{name} {level} of {RINGS}"))).join(", "),
        }
    }
}

/// Allowed, pending and denied calls.
#[derive(Clone, Copy, Default)]
pub struct Counts {
    pub allow: u64,
    pub pending: u64,
    pub deny: u64,
}

/// One part of a stacked bar, in hundredths of the chart.
pub struct Part {
    pub class: &'static str,
    pub from: f64,
    pub size: f64,
}

impl Counts {
    pub fn total(self) -> u64 {
        self.allow + self.pending + self.deny
    }

    /// Stacked, on a scale that ends at `most`.
    pub fn parts(self, most: u64) -> Vec<Part> {
        let mut end = 0.0;
        let part = |(class, count): (_, u64)| {
            let (from, size) = (end, 100.0 * count as f64 / most.max(1) as f64);
            end += size;
            Part { class, from, size }
        };
        let all = [("allow", self.allow), ("pending", self.pending), ("deny", self.deny)];
        all.into_iter().filter(|(_, count)| *count > 0).map(part).collect()
    }
}

/// Risk and calls over time, in a box of 100 by 100.
pub struct Trend {
    pub line: String,
    pub points: String,
    /// Each bar's left edge and parts.
    pub bars: Vec<(f64, Vec<Part>)>,
    pub bar_width: f64,
    pub most_calls: u64,
}

impl Trend {
    /// `slots` are equal lengths of time, oldest first, with the highest score in each.
    pub fn new(slots: &[(Counts, Option<u8>)]) -> Self {
        let step = 100.0 / slots.len().max(1) as f64;
        let most_calls = slots.iter().map(|(counts, _)| counts.total()).max().unwrap_or_default();
        let placed = || slots.iter().enumerate().map(|(index, slot)| (index as f64 * step, slot));
        let height = |score: u8| 100.0 - f64::from(score);
        let points: Vec<_> = placed()
            .filter_map(|(x, (_, score))| Some(format!("{:.1},{:.1}", x + step / 2.0, height((*score)?))))
            .collect();
        Self {
            line: points.join(" "),
            points: points.iter().map(|point| format!("M{point}h0")).collect(),
            bars: placed().map(|(x, (counts, _))| (x + step * 0.15, counts.parts(most_calls))).collect(),
            bar_width: step * 0.7,
            most_calls,
        }
    }
}

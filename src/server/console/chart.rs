//! A bar chart over time. Positions are percentages, so that it fits any width.

use crate::model::Activity;
use crate::readable::number;

pub(super) struct Chart {
    pub title: &'static str,
    pub caption: String,
    /// Its CSS class.
    pub tone: &'static str,
    /// The values at the top and in the middle of the scale.
    pub scale: [String; 2],
    pub bars: Vec<Bar>,
    /// The times at the start, in the middle and at the end.
    pub times: Vec<String>,
}

pub(super) struct Bar {
    pub left: f32,
    pub width: f32,
    pub height: f32,
    pub tip: String,
}

impl Chart {
    pub fn new(
        title: &'static str,
        caption: String,
        tone: &'static str,
        periods: &[Activity],
        value: fn(&Activity) -> i64,
    ) -> Self {
        let top = round_up(periods.iter().map(value).max().unwrap_or_default());
        let slot = 100.0 / periods.len() as f32;
        let time = |period: &Activity| period.start.time_of_day()[..5].to_owned();
        let bar = |(index, period): (usize, &Activity)| Bar {
            left: index as f32 * slot,
            width: slot * 0.78,
            // One failure beside a thousand must still show.
            height: (value(period) as f32 * 100.0 / top as f32).max(2.0),
            tip: format!("{} UTC: {}", time(period), number(value(period))),
        };
        let marks = [
            periods.first(),
            periods.get(periods.len() / 2),
            periods.last(),
        ];
        Self {
            title,
            caption,
            tone,
            scale: [top, top / 2].map(short),
            bars: periods
                .iter()
                .enumerate()
                .filter(|(_, period)| value(period) > 0)
                .map(bar)
                .collect(),
            times: marks.into_iter().flatten().map(time).collect(),
        }
    }
}

/// The least round number from `value` up whose half is round too.
fn round_up(value: i64) -> i64 {
    (0..18)
        .flat_map(|power| [2, 4, 6, 10].map(|digit| digit * 10_i64.pow(power)))
        .find(|round| *round >= value)
        .unwrap_or(value)
}

fn short(round: i64) -> String {
    match round {
        1_000_000.. => format!("{}M", round / 1_000_000),
        1000.. => format!("{}k", round / 1000),
        _ => round.to_string(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_scale_is_round_and_holds_the_largest_value() {
        assert_eq!(
            [0, 3, 10, 11, 601, 45_000, 1_000_001]
                .map(round_up)
                .map(short),
            ["2", "4", "10", "20", "1k", "60k", "2M"]
        );
    }
}

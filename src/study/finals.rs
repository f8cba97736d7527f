//! Measuring a search's leaders on all the rows, for as long as the next one might still win.

use super::measure::Trials;
use crate::Result;
use crate::model::SortSchema;

/// How many of the measured orders a study shows, beside the preset.
const SHOWN: usize = 3;
/// A gain that is not worth another write.
const NEGLIGIBLE: f64 = 0.01;

/// What a search found on its sample.
pub(super) struct Ranking {
    /// Schemas with their cost on the sample. The first `least` are measured whatever happens.
    pub leaders: Vec<(SortSchema, f64)>,
    pub least: usize,
    /// Presets that might win, and whether each is the one meant for this kind of table.
    pub presets: Vec<(SortSchema, bool)>,
    pub orders_tried: usize,
}

impl Ranking {
    /// The schemas to report, best first.
    pub fn decide(&self, trials: &mut Trials) -> Result<Vec<SortSchema>> {
        let mut measured: Vec<(&SortSchema, f64)> = Vec::new();
        // How far the sample has been off, at least and at most.
        let (mut low, mut high, mut best) = (f64::INFINITY, f64::NEG_INFINITY, f64::INFINITY);
        for (schema, on_sample) in &self.leaders {
            // The next miss may be wider than any so far.
            let hope = on_sample + low - (high - low);
            if measured.len() >= self.least && hope > best - NEGLIGIBLE {
                break;
            }
            let cost = trials.sorted(schema)?.cost();
            (low, high) = (low.min(cost - on_sample), high.max(cost - on_sample));
            best = best.min(cost);
            measured.push((schema, cost));
        }
        for (preset, _) in &self.presets {
            measured.retain(|(schema, _)| *schema != preset);
            measured.push((preset, trials.sorted(preset)?.cost()));
        }
        measured.sort_by(|a, b| a.1.total_cmp(&b.1));
        let is_meant =
            |schema| (self.presets.iter()).any(|(preset, meant)| *meant && preset == schema);
        let shown = measured.into_iter().enumerate();
        let shown = shown.filter(|(rank, (schema, _))| *rank < SHOWN || is_meant(*schema));
        Ok(shown.map(|(_, (schema, _))| schema.clone()).collect())
    }
}

//! Chooses a column chunk's encoding by measuring samples of it. Equal rows give equal choices.

use arrow::datatypes::DataType;
use foldhash::HashSet;

use super::codec::Compressor;
use super::column::ColumnEncoder;
use super::dictionary::CodedValues;
use super::trial::{EncodingTrial, Extent, LONG_STRETCH, value_bytes};
use super::value::FlatValue;
use crate::Result;
use crate::series::column::{Number, ValueOrder};
use crate::series::distinct::{distinct, sample_rows};
use crate::split::{Effort, Encoding};

/// Dictionaries stay below this size, since a reader must load a whole one for any one row.
pub const MAX_DICTIONARY_BYTES: usize = 64 << 20;

const MAX_MEASURED_TEXT: usize = 32 << 20;
/// Fewer strings than this gain little from a delta encoding, which pyarrow cannot read into a
/// dictionary.
const MIN_DELTA_STRINGS: usize = 256;
/// With more entries than this, a code takes a third byte and the table leaves the cache.
const MANY_ENTRIES: usize = 1 << 16;
/// A dictionary of numbers repays the time to build it only if its entries come back this often, or
/// are few.
const MIN_ENTRY_USES: usize = 2;
const FEW_ENTRIES: usize = 256;
/// From this [`typical_share`] on, a sample speaks for its chunk in the choice of a compressor.
const FAIR_SHARE: f64 = 0.75;
/// Text of up to so many values and bytes has a sample of one stretch, which can be wrong by this
/// factor. A closer choice is settled on all of it.
const SHORT_TEXT: (usize, usize) = (1 << 15, 16 << 20);
const DOUBT: f64 = 2.0;
/// The level for archives can turn round two estimates that differ by less than this factor.
const CLOSE: f64 = 1.15;
/// It is slow, so it settles such a choice only for a chunk of up to this many values.
const MAX_SETTLED_VALUES: usize = 1 << 13;

/// A chosen encoding.
pub enum Choice<V> {
    Dictionary(CodedValues<V>, Compressor),
    Values {
        encoding: Encoding,
        compressor: Compressor,
        /// Whether the values repeat from so far back that only large pages would see it.
        wants_large_pages: bool,
    },
}

/// What trials of a whole chunk take under the compressor that its pages will get.
fn stored_bytes(trials: &[&EncodingTrial], encoder: &ColumnEncoder) -> Result<usize> {
    let compressor = Compressor::untried(encoder.options);
    (trials
        .iter()
        .map(|trial| compressor.measure(&trial.pages, usize::MAX, encoder.job)))
    .sum()
}

/// Whether a close choice is settled by [`stored_bytes`], as it is in an archive's small chunks.
fn settles_close_choices(len: usize, extent: Extent) -> bool {
    extent == Extent::Whole && len <= MAX_SETTLED_VALUES
}

/// Without `allows_deltas`, only plain values and a dictionary are tried.
pub fn choose<V: FlatValue>(
    values: &[V],
    allows_deltas: bool,
    encoder: &ColumnEncoder<'_>,
) -> Result<Choice<V>> {
    let (kind, fixed, options) = (encoder.column.flat().kind, encoder.fixed(), encoder.options);
    if fixed == Some(Encoding::Dictionary)
        && let Some(coded) = CodedValues::new(values, usize::MAX)
    {
        return Ok(Choice::Dictionary(
            coded.ordered(kind, encoder.job)?,
            Compressor::untried(options),
        ));
    }
    let mut best: Option<(f64, Encoding, EncodingTrial)> = None;
    let repeats = matches!(
        kind,
        ValueOrder::Number(Number::Signed(_) | Number::Unsigned(_))
    ) && repeats_from_afar(values);
    let extent = match options.effort {
        Effort::Smallest if V::string_bytes(values) <= MAX_MEASURED_TEXT => Extent::Whole,
        _ if repeats => Extent::Growth,
        _ => Extent::Stretches,
    };
    let read_as_dictionary = matches!(encoder.field.data_type(), DataType::Dictionary(..));
    let candidates = match fixed {
        Some(fixed) => vec![fixed],
        None if values.is_empty() => Vec::new(),
        None if kind == ValueOrder::Bytes
            && (read_as_dictionary || values.len() < MIN_DELTA_STRINGS) =>
        {
            vec![Encoding::Plain]
        }
        None if !allows_deltas => vec![Encoding::Plain],
        None => V::candidates(kind, options.effort).to_vec(),
    };
    for encoding in candidates {
        let sample = EncodingTrial::of_values(values, encoding, kind, extent);
        if encoding == Encoding::DeltaBytes
            && extent == Extent::Stretches
            && misses_widest(&sample, values, kind)
        {
            continue;
        }
        let least = best.as_ref().map_or(f64::INFINITY, |best| best.0);
        let settles = settles_close_choices(values.len(), extent);
        let bytes = sample.estimate_within(if settles { least * CLOSE } else { least }, encoder)?;
        let wins = match &best {
            Some((.., rival)) if settles && (least / CLOSE..least * CLOSE).contains(&bytes) => {
                stored_bytes(&[&sample], encoder)? < stored_bytes(&[rival], encoder)?
            }
            // Earlier candidates are faster to compress, so a later one has to win clearly.
            _ => bytes < 0.98 * least,
        };
        if wins {
            best = Some((bytes, encoding, sample));
        }
    }
    let Some((bytes, encoding, sample)) = best else {
        return Ok(Choice::Values {
            encoding: Encoding::Plain,
            compressor: Compressor::usual(options),
            wants_large_pages: true,
        });
    };
    if fixed.is_none()
        && (!repeats || values.len() <= LONG_STRETCH)
        && let Some(choice) = smaller_dictionary(values, kind, (encoding, bytes), extent, encoder)?
    {
        return Ok(choice);
    }
    let wants_large_pages =
        repeats && bytes.max(sample.estimate_in_usual_pages(encoder)?) > values.len() as f64 / 16.0;
    // Large pages keep the usual compressor, as the fast one does not look far back.
    let mut compressor = match wants_large_pages {
        true => Compressor::untried(options),
        false => sample.compressor(encoder)?,
    };
    // So do runs of numbers that the sample missed: the fast one can take a match for each value.
    if compressor == Compressor::ZstdFast
        && kind != ValueOrder::Bytes
        && typical_share(values, extent) < FAIR_SHARE
    {
        compressor = Compressor::untried(options);
    }
    Ok(Choice::Values {
        encoding,
        compressor,
        wants_large_pages,
    })
}

/// Whether a page's deltas in whole bytes would be wider than those of `sample`, as they are where
/// it lies within one series and so lacks the step back to the start of the next.
fn misses_widest<V: FlatValue>(sample: &EncodingTrial, values: &[V], kind: ValueOrder) -> bool {
    let long = EncodingTrial::of_values(values, Encoding::DeltaBytes, kind, Extent::LongStretch);
    (sample.pages.iter()).all(|page| page.width < long.pages[0].width)
}

/// Trials of a dictionary's entries, and of its codes.
fn dictionary_trials<V: FlatValue>(
    coded: &CodedValues<V>,
    kind: ValueOrder,
    extent: Extent,
) -> [EncodingTrial; 2] {
    let entries = EncodingTrial::of_values(&coded.entries, Encoding::Plain, kind, extent);
    let codes = EncodingTrial::new(
        coded.codes.len(),
        size_of::<u32>(),
        extent,
        |stretch, page| coded.encode(&coded.codes[stretch], page),
    );
    [entries, codes]
}

/// The estimated bytes of each of those.
fn dictionary_bytes<V: FlatValue>(
    coded: &CodedValues<V>,
    kind: ValueOrder,
    extent: Extent,
    encoder: &ColumnEncoder,
) -> Result<(f64, f64)> {
    let [entries, codes] = dictionary_trials(coded, kind, extent);
    Ok((entries.estimate(encoder)?, codes.estimate(encoder)?))
}

/// The dictionary of `values`, if it takes fewer bytes than the `rival` encoding's estimate.
fn smaller_dictionary<V: FlatValue>(
    values: &[V],
    kind: ValueOrder,
    (rival, mut rival_bytes): (Encoding, f64),
    extent: Extent,
    encoder: &ColumnEncoder,
) -> Result<Option<Choice<V>>> {
    let sampled: Vec<V> = (extent.of(values.len(), value_bytes(values)))
        .into_iter()
        .flat_map(|stretch| &values[stretch])
        .copied()
        .collect();
    // The smaller a sample's share, the fewer of the repeats fall within it. A sample of text can be
    // too small to have any, and its dictionary is slow to build in vain.
    let repeats = match kind {
        ValueOrder::Bytes => sampled.len(),
        _ => MIN_ENTRY_USES * sampled.len().pow(2) / values.len() / 2,
    };
    let most = (sampled.len() * 9 / 10).max(sampled.len().saturating_sub(repeats));
    let Some(sample) = CodedValues::new(&sampled, most) else {
        return Ok(None);
    };
    let sample = sample.ordered(kind, encoder.job)?;
    let (entries, codes) = dictionary_bytes(&sample, kind, Extent::Whole, encoder)?;
    let scale = values.len() as f64 / sampled.len() as f64;
    // Entries grow more slowly than rows; the square root lies between not at all and in step.
    let (mut growth, mut margin, mut most) = (scale.sqrt(), 1.0, usize::MAX);
    let mut typical = 1.0;
    if kind != ValueOrder::Bytes && values.len() > LONG_STRETCH {
        // Stretches hide how many distinct numbers there are, and scattered rows do not.
        let scattered = sample_rows(values.len()).into_iter();
        let keys = scattered.filter_map(|row| values[row as usize].key(kind));
        let count = distinct(&keys.collect::<Vec<_>>());
        if extent != Extent::Whole {
            typical = typical_share(values, extent);
            growth = (growth * typical.sqrt()).max(count as f64 / sample.entries.len() as f64);
            (most, rival_bytes) = (
                count_changes(values) / MIN_ENTRY_USES + FEW_ENTRIES,
                rival_bytes * typical,
            );
        }
        if count > most {
            return Ok(None);
        }
        // A large dictionary is slow to build, and an archive gains more from its other pages.
        if count > MANY_ENTRIES || extent == Extent::Whole {
            margin = 0.85;
        }
    } else if settles_close_choices(values.len(), extent) {
        margin = CLOSE;
    }
    let is_short_text = kind == ValueOrder::Bytes
        && values.len() <= SHORT_TEXT.0
        && V::string_bytes(values) <= SHORT_TEXT.1;
    if is_short_text {
        margin = DOUBT;
    }
    let codes = codes * scale * typical;
    if codes + entries * growth >= margin * rival_bytes {
        return Ok(None);
    }
    // Building stops at the number of entries that would use up the saving.
    let affordable =
        (margin.max(1.0) * rival_bytes - codes) / entries * sample.entries.len() as f64;
    let affordable = (affordable as usize).max(sample.entries.len()).min(most);
    let coded = CodedValues::new(values, affordable);
    let Some(coded) = coded.filter(|coded| V::string_bytes(&coded.entries) <= MAX_DICTIONARY_BYTES)
    else {
        return Ok(None);
    };
    let coded = coded.ordered(kind, encoder.job)?;
    let total = |[entries, codes]: &[EncodingTrial; 2]| {
        Result::<_>::Ok(entries.estimate(encoder)? + codes.estimate(encoder)?)
    };
    let trials = dictionary_trials(&coded, kind, extent);
    // Short stretches of numbers hide the repeats that a page has, and so favour the dictionary.
    // A long one may not be like the rest. Unless it is the whole, it only rules out a clear loss.
    let wins_at_length = |is_whole: bool| {
        let long = dictionary_trials(&coded, kind, Extent::LongStretch);
        // The codes repeat wherever the values do, and are far quicker to measure.
        if !is_whole && long[1].estimate(encoder)? >= 0.9 * trials[1].estimate(encoder)? {
            return Ok(true);
        }
        let own = total(&long)? * if is_whole { 1.0 } else { 0.9 };
        let rival = EncodingTrial::of_values(values, rival, kind, Extent::LongStretch);
        Result::<_>::Ok(own < rival.estimate_within(own, encoder)?)
    };
    let wins = match extent {
        Extent::Stretches if kind == ValueOrder::Bytes => match total(&trials)? / rival_bytes {
            share if is_short_text && (1.0 / DOUBT..DOUBT).contains(&share) => {
                wins_at_length(true)?
            }
            share => share < 0.95,
        },
        Extent::Stretches if values.len() <= LONG_STRETCH => wins_at_length(true)?,
        Extent::Stretches => {
            let [entries, codes] = trials.each_ref().map(|trial| trial.estimate(encoder));
            entries? + codes? * typical < rival_bytes && wins_at_length(false)?
        }
        _ if settles_close_choices(values.len(), extent)
            && total(&trials)? * CLOSE > rival_bytes =>
        {
            let rival = EncodingTrial::of_values(values, rival, kind, extent);
            stored_bytes(&trials.each_ref(), encoder)? < stored_bytes(&[&rival], encoder)?
        }
        _ => total(&trials)? < rival_bytes,
    };
    let compressor = match wins && values.len() > LONG_STRETCH {
        true => trials[1].compressor(encoder)?,
        false => Compressor::untried(encoder.options),
    };
    Ok(wins.then_some(Choice::Dictionary(coded, compressor)))
}

/// How much of the change that the sample of some numbers shows is typical of all of them; at most 1.
/// In real metrics a few series have most of the changes, and a sample may fall on those.
fn typical_share<V: FlatValue>(values: &[V], extent: Extent) -> f64 {
    let stretches = extent.of(values.len(), value_bytes(values));
    let sampled = || stretches.iter().map(|stretch| &values[stretch.clone()]);
    let scale = values.len() as f64 / sampled().map(<[V]>::len).sum::<usize>() as f64;
    let expected = sampled().map(count_changes).sum::<usize>() as f64 * scale;
    f64::min(count_changes(values) as f64 / expected, 1.0)
}

/// How many runs of equal values there are.
fn count_changes<V: FlatValue>(values: &[V]) -> usize {
    1 + (values.iter().zip(&values[1..]))
        .filter(|(a, b)| a != b)
        .count()
}

/// Whether many short sequences after the middle also stand before it, as the times of one
/// scrape target do in each of its metrics.
fn repeats_from_afar<V: FlatValue>(values: &[V]) -> bool {
    const PROBES: usize = 64;
    const LENGTH: usize = 4;
    const REACH: usize = 1 << 17;
    let (before, after) = values.split_at(values.len() / 2);
    if before.len() < PROBES * LENGTH {
        return false;
    }
    let (before, after) = (
        &before[before.len().saturating_sub(REACH)..],
        &after[..after.len().min(REACH)],
    );
    let probes = after
        .chunks_exact(after.len() / PROBES)
        .map(|stretch| &stretch[..LENGTH]);
    let mut probes: HashSet<&[V]> = probes
        .filter(|probe| probe.windows(2).all(|pair| pair[0] != pair[1]))
        .collect();
    let (count, firsts) = (
        probes.len(),
        probes.iter().map(|probe| probe[0]).collect::<HashSet<V>>(),
    );
    for sequence in before
        .windows(LENGTH)
        .filter(|sequence| firsts.contains(&sequence[0]))
    {
        probes.remove(sequence);
    }
    count >= PROBES / 2 && probes.len() * 4 < count * 3
}

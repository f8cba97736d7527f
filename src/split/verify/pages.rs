//! Checks one column chunk: its pages, its statistics and its page index.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, UInt64Array};
use arrow::datatypes::{DataType, Field, Schema};
use parquet::arrow::arrow_reader::statistics::StatisticsConverter;
use parquet::basic::Compression;
use parquet::column::page::PageReader;
use parquet::file::metadata::{ColumnChunkMetaData, ParquetMetaData};
use parquet::file::page_index::column_index::ColumnIndexMetaData;
use parquet::file::page_index::offset_index::PageLocation;
use parquet::file::serialized_reader::SerializedPageReader;

use crate::core::job::catch_decoder_panic;
use crate::core::types;
use crate::series::column::{Column, Number, ValueOrder};
use crate::split::footer;
use crate::split::read::{ParquetFile, Query, ReadOptions, Strings};
use crate::{Job, Result};

/// What some rows hold, as order keys.
#[derive(Clone, Default)]
struct PageContents {
    extremes: Option<(Vec<u8>, Vec<u8>)>,
    nulls: u64,
}

impl PageContents {
    fn add(&mut self, key: &[u8]) {
        match &mut self.extremes {
            None => self.extremes = Some((key.to_vec(), key.to_vec())),
            Some((min, _)) if key < &min[..] => *min = key.to_vec(),
            Some((_, max)) if key > &max[..] => *max = key.to_vec(),
            _ => {}
        }
    }

    /// `array` is not empty.
    fn add_rows(&mut self, array: &ArrayRef) -> Result<()> {
        self.nulls += array.logical_null_count() as u64;
        let column = Column::single(array)?;
        let cells = &column.chunks[0];
        if let (ValueOrder::Number(number), Some(words)) = (column.kind, cells.as_words()) {
            let extremes = number
                .extremes(words)
                .into_iter()
                .flat_map(<[u64; 2]>::from);
            extremes.for_each(|bits| self.add(&number.key(bits).to_be_bytes()));
            return Ok(());
        }
        let mut changes = vec![false; array.len()];
        changes[0] = true;
        cells.mark_changes(1, &mut changes[1..]);
        let heads = memchr::memchr_iter(1, bytemuck::cast_slice(&changes));
        for value in heads.filter_map(|row| cells.get(row)) {
            match column.kind {
                ValueOrder::Number(number) => {
                    self.add(&number.key(number.bits(value)).to_be_bytes())
                }
                ValueOrder::Bytes => self.add(value),
            }
        }
        Ok(())
    }
}

pub fn check(
    file: &ParquetFile,
    indexed: &ParquetMetaData,
    group: usize,
    column: usize,
    job: &Job,
) -> Result<Vec<String>> {
    let leaves = footer::leaves(indexed.file_metadata().schema_descr())[column].clone();
    let (metadata, field) = (
        indexed.row_group(group),
        types::stored_field(file.schema().field(column)),
    );
    let rows = metadata.num_rows() as usize;
    let mut problems = Vec::new();
    let mut locations: &[PageLocation] = &[];
    for leaf in leaves.clone() {
        locations = indexed
            .offset_index()
            .and_then(|index| index.get(group)?.get(leaf))
            .map_or(&[], |index| index.page_locations());
        problems.extend(check_locations(
            file,
            metadata.column(leaf),
            rows,
            locations,
        )?);
    }
    if !problems.is_empty() {
        locations = &[];
    }

    let options = ReadOptions {
        columns: Some(vec![field.name().clone()]),
        strings: Strings::Stored,
        row_groups: Some(group..group + 1),
        ..ReadOptions::default()
    };
    let has_order = types::is_sortable(field.data_type()) && !field.data_type().is_null();
    let (mut pages, mut page, mut done) =
        (vec![PageContents::default(); locations.len().max(1)], 0, 0);
    for batch in file.scan(&Query::default(), &options, job)? {
        let mut rest = batch?.column(0).clone();
        while !rest.is_empty() {
            let end = locations
                .get(page + 1)
                .map(|next| next.first_row_index as usize);
            let length = end.map_or(rest.len(), |end| rest.len().min(end.saturating_sub(done)));
            if has_order && length > 0 {
                pages[page].add_rows(&rest.slice(0, length))?;
            }
            (rest, done) = (rest.slice(length, rest.len() - length), done + length);
            page += usize::from(end.is_some_and(|end| end <= done));
        }
    }
    if done != rows {
        problems.push(format!("it has {done} rows, and the footer says {rows}"));
    }
    if !has_order {
        return Ok(problems);
    }

    let mut whole = PageContents {
        nulls: pages.iter().map(|page| page.nulls).sum(),
        extremes: None,
    };
    pages
        .iter()
        .flat_map(|page| &page.extremes)
        .flat_map(|(min, max)| [min, max])
        .for_each(|key| whole.add(key));
    let has_nan = field.data_type().is_floating()
        && whole
            .extremes
            .as_ref()
            .is_some_and(|(_, max)| max[..] == [0xff; 8]);
    let declared = file.schema();
    let stored = match declared.field(column).data_type() {
        // The converter has no case for durations.
        DataType::Duration(_) => &DataType::Int64,
        // Decimals are read in the width that the file declares, and must be compared in it.
        decimal if decimal.is_decimal() => decimal,
        _ => field.data_type(),
    };
    let schema = Schema::new(vec![Field::new(field.name(), stored.clone(), true)]);
    let stated = StatisticsConverter::from_column_index(
        leaves.start,
        schema.field(0),
        indexed.file_metadata().schema_descr(),
    )?
    .with_missing_null_counts_as_zero(false);
    let (mins, maxes, nulls) = catch_decoder_panic(|| {
        Result::<_>::Ok((
            stated.row_group_mins([metadata])?,
            stated.row_group_maxes([metadata])?,
            stated.row_group_null_counts([metadata])?,
        ))
    })?;
    // One NaN or very long string leaves its column without bounds in every row group.
    // Quickwit's own files have bounds beside a NaN.
    let is_native = file.split().is_some_and(|split| split.format_version == 0);
    if (mins.is_null(0) && maxes.is_null(0)) || (has_nan && is_native) {
        whole.extremes = None;
    }
    problems.extend(compare(&[whole], &mins, &maxes, &nulls, |_| {
        "its statistics".into()
    })?);

    let indexes = indexed.column_index().zip(indexed.offset_index());
    match indexes
        .filter(|(columns, _)| !matches!(columns[group][leaves.start], ColumnIndexMetaData::NONE))
    {
        None if !has_nan && locations.len() > 1 => problems.push("it has no column index".into()),
        Some((columns, offsets)) if !(locations.is_empty() || has_nan && is_native) => {
            let (mins, maxes, nulls) = catch_decoder_panic(|| {
                Result::<_>::Ok((
                    stated.data_page_mins(columns, offsets, [&group])?,
                    stated.data_page_maxes(columns, offsets, [&group])?,
                    stated.data_page_null_counts(columns, offsets, [&group])?,
                ))
            })?;
            problems.extend(compare(&pages, &mins, &maxes, &nulls, |page| {
                format!("the column index of page {page}")
            })?);
        }
        _ => {}
    }
    Ok(problems)
}

/// Whether the offset index leads to every page, and counts their rows rightly.
fn check_locations(
    file: &ParquetFile,
    chunk: &ColumnChunkMetaData,
    rows: usize,
    locations: &[PageLocation],
) -> Result<Option<String>> {
    if locations.is_empty() {
        return Ok((rows > 0).then(|| "it has no offset index".into()));
    }
    let (start, length) = catch_decoder_panic(|| Result::<_>::Ok(chunk.byte_range()))?;
    let ends = locations
        .iter()
        .map(|page| page.offset.saturating_add(page.compressed_page_size.into()));
    let starts = locations
        .iter()
        .map(|page| page.offset)
        .chain([(start + length) as i64]);
    if !std::iter::once(chunk.data_page_offset())
        .chain(ends)
        .eq(starts)
    {
        return Ok(Some("the offset index does not lead to its pages".into()));
    }
    // Only the headers matter here, so the pages stay as they are stored.
    let stored = chunk
        .clone()
        .into_builder()
        .set_compression(Compression::UNCOMPRESSED)
        .set_dictionary_page_offset(chunk.dictionary_page_offset().map(|_| 0))
        .set_data_page_offset(chunk.data_page_offset() - start as i64)
        .build()?;
    let within = locations.iter().map(|page| PageLocation {
        offset: page.offset - start as i64,
        ..*page
    });
    let bytes = Arc::new(file.bytes(start..start + length)?);
    let mut reader = SerializedPageReader::new(bytes, &stored, rows, Some(within.collect()))?;
    let mut first_rows = vec![0];
    while let Some(page) = catch_decoder_panic(|| reader.get_next_page())? {
        first_rows.extend(
            page.is_data_page()
                .then_some(first_rows[first_rows.len() - 1] + i64::from(page.num_values())),
        );
    }
    // In a repeated column a page's header counts values, not rows.
    let agrees = chunk.column_descr().max_rep_level() > 0
        || locations
            .iter()
            .map(|page| page.first_row_index)
            .chain([rows as i64])
            .eq(first_rows);
    Ok((!agrees).then(|| "the offset index has wrong row numbers".into()))
}

fn compare(
    found: &[PageContents],
    mins: &ArrayRef,
    maxes: &ArrayRef,
    nulls: &UInt64Array,
    name: impl Fn(usize) -> String,
) -> Result<Vec<String>> {
    if [mins.len(), maxes.len(), nulls.len()] != [found.len(); 3] {
        return Ok(vec![format!(
            "the column index has {} pages, and the offset index {}",
            mins.len(),
            found.len()
        )]);
    }
    let (mins, maxes) = (Column::single(mins)?, Column::single(maxes)?);
    let mut problems = Vec::new();
    for (at, found) in found.iter().enumerate() {
        if nulls.is_null(at) || nulls.value(at) != found.nulls {
            problems.push(format!(
                "wrong or missing null count in {}: there are {}",
                name(at),
                found.nulls
            ));
        }
        let Some((min, max)) = &found.extremes else {
            continue;
        };
        let (low, high) = (mins.order_key(at as u32), maxes.order_key(at as u32));
        if matches!(mins.kind, ValueOrder::Number(Number::Float(_))) && max[..] == [0xff; 8] {
            problems.extend(low.or(high).map(|_| {
                format!(
                    "there are bounds in {} although it holds NaN, which misleads readers",
                    name(at)
                )
            }));
        } else if low.is_none_or(|low| low > *min) || high.is_none_or(|high| high < *max) {
            problems.push(format!("wrong or missing bounds in {}", name(at)));
        }
    }
    Ok(problems)
}

//! Which decoder reads which columns, and putting their output together again.

use arrow::array::{Array, ArrayRef, RecordBatch, RecordBatchOptions};
use arrow::datatypes::{DataType, Fields, SchemaRef};
use parquet::arrow::{FieldLevels, ProjectionMask, parquet_to_arrow_field_levels};

use super::coded::is_coded;
use super::file::ParquetFile;
use super::plan::ReadPlan;
use super::rows::wrong_row_count;
use crate::Result;
use crate::core::job::catch_decoder_panic;

/// Columns that one decoder reads together.
pub(super) struct Projection {
    /// In file order, as the decoder returns them.
    pub columns: Vec<usize>,
    pub method: Method,
}

pub(super) enum Method {
    /// One column of dictionary codes, as this type.
    Coded(DataType),
    /// Any columns, through the `parquet` crate.
    General(FieldLevels),
}

impl Projection {
    /// `fields` has every column of the file, in the type to read it as.
    pub fn new(file: &ParquetFile, fields: &Fields, mut columns: Vec<usize>) -> Result<Self> {
        if let [only] = columns[..]
            && is_coded(file, only, fields[only].data_type())
        {
            let method = Method::Coded(fields[only].data_type().clone());
            return Ok(Self { columns, method });
        }
        columns.sort_unstable();
        let schema = file.parquet().file_metadata().schema_descr();
        let mask = ProjectionMask::roots(schema, columns.iter().copied());
        let levels =
            catch_decoder_panic(|| parquet_to_arrow_field_levels(schema, mask, Some(fields)))?;
        Ok(Self {
            method: Method::General(levels),
            columns,
        })
    }

    /// A plan's columns: each coded one alone, and the others in at most `bundles`.
    pub fn of_plan(plan: &ReadPlan, bundles: usize) -> Result<Vec<Self>> {
        let data_type = |column: usize| plan.fields[column].data_type();
        let (coded, others): (Vec<usize>, Vec<usize>) =
            (plan.columns.iter()).partition(|&&at| is_coded(&plan.file, at, data_type(at)));
        let mut bundles: Vec<_> = others
            .chunks(others.len().div_ceil(bundles).max(1))
            .collect();
        if plan.columns.is_empty() {
            // One decoder still counts the rows.
            bundles.push(&[]);
        }
        (bundles.into_iter().chain(coded.chunks(1)))
            .map(|columns| Self::new(&plan.file, &plan.fields, columns.into()))
            .collect()
    }
}

/// Some rows of a projection's columns.
#[derive(Default)]
pub(super) struct DecodedRows {
    pub rows: usize,
    pub columns: Vec<ArrayRef>,
}

/// Batches from the pieces of several projections, which need not be cut alike.
pub(super) struct Zip<I> {
    /// Each with its piece at hand, and how many of those rows have been used.
    parts: Vec<(I, DecodedRows, usize)>,
    /// For each column of `schema`, its part and its place there.
    places: Vec<(usize, usize)>,
    schema: SchemaRef,
}

impl<I: Iterator<Item = Result<DecodedRows>>> Zip<I> {
    pub fn new(plan: &ReadPlan, projections: &[Projection], parts: Vec<I>) -> Self {
        let mut places = vec![(0, 0); plan.fields.len()];
        for (part, projection) in projections.iter().enumerate() {
            for (place, &column) in projection.columns.iter().enumerate() {
                places[column] = (part, place);
            }
        }
        Self {
            parts: (parts
                .into_iter()
                .map(|part| (part, DecodedRows::default(), 0)))
            .collect(),
            places: plan.columns.iter().map(|&column| places[column]).collect(),
            schema: plan.schema.clone(),
        }
    }

    pub fn next_batch(&mut self) -> Result<Option<RecordBatch>> {
        let (mut least, mut most) = (usize::MAX, 0);
        for (pieces, piece, used) in &mut self.parts {
            if *used == piece.rows {
                (*piece, *used) = (pieces.next().transpose()?.unwrap_or_default(), 0);
            }
            (least, most) = (least.min(piece.rows - *used), most.max(piece.rows - *used));
        }
        let rows = match (least, most) {
            (_, 0) => return Ok(None),
            (0, _) => return Err(wrong_row_count()),
            _ => least,
        };
        let columns = self.places.iter().map(|&(part, place)| {
            let (_, piece, used) = &self.parts[part];
            match &piece.columns[place] {
                column if column.len() == rows => column.clone(),
                column => column.slice(*used, rows),
            }
        });
        let options = RecordBatchOptions::new().with_row_count(Some(rows));
        let batch =
            RecordBatch::try_new_with_options(self.schema.clone(), columns.collect(), &options);
        self.parts.iter_mut().for_each(|part| part.2 += rows);
        Ok(Some(batch?))
    }
}

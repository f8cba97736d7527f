//! Where a file's bytes go. Its page index and footer are held back, and mended for other readers.

use std::io::{self, Write};

use parquet::file::metadata::ParquetMetaData;
use parquet::file::writer::SerializedFileWriter;

use super::footer;
use crate::Result;

/// A column index begins with its list `null_pages`: this field header, then length and type.
const NULL_PAGES_FIELD: u8 = 0x19;

pub struct FileSink<'a> {
    out: &'a mut (dyn Write + Send),
    /// The end of the file, while it is held back.
    tail: Option<Vec<u8>>,
}

impl<'a> FileSink<'a> {
    pub fn new(out: &'a mut (dyn Write + Send)) -> Self {
        Self { out, tail: None }
    }
}

impl Write for FileSink<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match &mut self.tail {
            Some(tail) => tail.write(bytes),
            None => self.out.write(bytes),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }
}

/// Writes the page index and the footer. Also returns the size of the file.
pub fn finish(file: &mut SerializedFileWriter<FileSink<'_>>) -> Result<(ParquetMetaData, u64)> {
    file.flush()?;
    let start = file.bytes_written();
    file.inner_mut().tail = Some(Vec::new());
    let parquet = file.finish()?;
    let sink = file.inner_mut();
    let mut tail = sink.tail.take().unwrap_or_default();
    let chunks = parquet
        .row_groups()
        .iter()
        .flat_map(|group| group.columns());
    // Thrift lets a list of booleans declare its elements as type 1 or 2. The parquet crate writes
    // 2, and DataFusion 45 then fails any query that loads a column index. Every reader takes 1.
    for offset in chunks.filter_map(|chunk| chunk.column_index_offset()) {
        if let [NULL_PAGES_FIELD, list, ..] = &mut tail[offset as usize - start..] {
            *list = *list & 0xf0 | 1;
        }
    }
    let unbounded = footer::unbounded_leaves(&parquet);
    if !unbounded.is_empty() {
        tail.truncate(tail.len() - footer::size_bytes(&tail)?);
        let (file, groups) = (parquet.file_metadata(), parquet.row_groups());
        tail.extend(footer::encode(file.clone(), groups.to_vec(), &unbounded)?);
    }
    sink.write_all(&tail)?;
    sink.flush()?;
    Ok((parquet, (start + tail.len()) as u64))
}

//! Writes rows as one Parquet file with one row group.

use std::sync::Arc;

use bytes::Bytes;
use parquet::basic::{Compression, ZstdLevel};
use parquet::column::writer::ColumnWriter;
use parquet::data_type::ByteArray;
use parquet::errors::Result;
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::parser::parse_message_type;
use parquet::schema::types::TypePtr;

use crate::base::kind::ColumnType;
use crate::model::Table;
use crate::model::row::{Cells, Rows};

/// A page is copied twice before it is compressed, so it should fit in the processor's cache.
const PAGE_BYTES: usize = 256 << 10;

/// The staged columns, all optional as the staging table's are, and then each row's place in the batch.
pub(super) fn schema(table: &Table) -> TypePtr {
    let field = |(name, r#type): (&str, ColumnType)| {
        let (physical, logical) = match r#type {
            // BigQuery loads no Parquet into a JSON column, so JSON is text until the MERGE.
            ColumnType::String | ColumnType::Json => ("BYTE_ARRAY", "(STRING)"),
            ColumnType::Bytes => ("BYTE_ARRAY", ""),
            ColumnType::Bool => ("BOOLEAN", ""),
            ColumnType::Int64 => ("INT64", ""),
            ColumnType::Float64 => ("DOUBLE", ""),
            ColumnType::Numeric => ("FIXED_LEN_BYTE_ARRAY (16)", "(DECIMAL(38, 9))"),
            ColumnType::BigNumeric => ("FIXED_LEN_BYTE_ARRAY (32)", "(DECIMAL(76, 38))"),
            ColumnType::Timestamp => ("INT64", "(TIMESTAMP(MICROS, true))"),
            ColumnType::Date => ("INT32", "(DATE)"),
        };
        format!("OPTIONAL {physical} {name} {logical};")
    };
    let columns = table.staged_columns();
    let columns = columns.iter().map(|column| (column.name.as_str(), column.r#type));
    let fields: String = columns.chain([("_arrival", ColumnType::Int64)]).map(field).collect();
    Arc::new(parse_message_type(&format!("message row {{ {fields} }}")).expect("column names are plain words"))
}

/// `first` is the place of the first row in its batch. The rows keep their buffers.
pub(super) fn write(schema: TypePtr, rows: &mut Rows, first: u64) -> Result<Vec<u8>> {
    // BigQuery reads every value once, so dictionaries and statistics would cost time and save none.
    let properties = WriterProperties::builder()
        .set_compression(Compression::ZSTD(ZstdLevel::try_new(1)?))
        .set_data_page_size_limit(PAGE_BYTES)
        .set_dictionary_enabled(false)
        .set_statistics_enabled(EnabledStatistics::None)
        .set_write_batch_size(64);
    let arrivals = (first..first + rows.count).flat_map(u64::to_le_bytes).collect();
    let mut arrivals = Cells { bytes: arrivals, ends: Vec::new(), levels: vec![1; rows.count as usize] };

    let mut file = SerializedFileWriter::new(Vec::new(), schema, Arc::new(properties.build()))?;
    let mut group = file.next_row_group()?;
    for Cells { bytes: buffer, ends, levels } in rows.columns.iter_mut().chain([&mut arrivals]) {
        let mut column = group.next_column()?.expect("the schema has a column for each");
        let (bytes, levels) = (Bytes::from(std::mem::take(buffer)), Some(&levels[..]));
        let slices =
            || [0].iter().chain(&*ends).zip(&*ends).map(|(start, end)| ByteArray::from(bytes.slice(*start..*end)));
        match column.untyped() {
            ColumnWriter::ByteArrayColumnWriter(writer) => writer.write_batch(&Vec::from_iter(slices()), levels, None),
            ColumnWriter::FixedLenByteArrayColumnWriter(writer) => {
                writer.write_batch(&Vec::from_iter(slices().map(Into::into)), levels, None)
            }
            ColumnWriter::BoolColumnWriter(writer) => {
                writer.write_batch(&fixed(&bytes, |[flag]| flag == 1), levels, None)
            }
            ColumnWriter::Int32ColumnWriter(writer) => {
                writer.write_batch(&fixed(&bytes, i32::from_le_bytes), levels, None)
            }
            ColumnWriter::Int64ColumnWriter(writer) => {
                writer.write_batch(&fixed(&bytes, i64::from_le_bytes), levels, None)
            }
            ColumnWriter::DoubleColumnWriter(writer) => {
                writer.write_batch(&fixed(&bytes, f64::from_le_bytes), levels, None)
            }
            _ => unreachable!("the schema has no other types"),
        }?;
        column.close()?;
        *buffer = bytes.into();
    }
    group.close()?;
    file.into_inner()
}

fn fixed<const N: usize, T>(bytes: &[u8], read: fn([u8; N]) -> T) -> Vec<T> {
    bytes.as_chunks().0.iter().copied().map(read).collect()
}

//! Files that no format reads, but that one would mistake for its own. Each gets told what it is.

use std::sync::LazyLock;

use memchr::memchr_iter;
use regex::Regex;

use super::ReadingOptions;
use super::content::unreadable;
use super::format::Evidence;
use super::json::first_key;
use super::text::blocks::Block;
use crate::Result;

/// How much of a file's start is judged.
const SAMPLE_BYTES: usize = 4096;
const SAMPLE_LINES: usize = 50;
/// Random bytes have a control character in about every 11, and text has next to none.
const BYTES_PER_CONTROL: usize = 32;
const DELIMITERS: [char; 4] = [',', ';', '\t', '|'];

/// A time of day with any fraction, or the level of a log line.
static LOG_MARK: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"[0-9]:[0-9]{2}:[0-9]{2}(,[0-9]{3} )?|(?-u:\b(DEBUG|INFO|WARN|WARNING|ERROR)\b)")
        .expect("the pattern is valid")
});

/// Refuses bytes that are text in no encoding.
pub(super) fn refuse_binary(head: &Block, options: &ReadingOptions) -> Result<()> {
    let undecodable = head.undecodable.iter().flat_map(|(_, bytes)| bytes);
    let sample: Vec<u8> = (undecodable.take(SAMPLE_BYTES).copied())
        .chain(head.text.bytes().take(SAMPLE_BYTES))
        .collect();
    // UTF-16 without a byte-order mark has a zero beside most characters.
    let beside_zero = |pair: &&[u8]| (pair[0] == 0) != (pair[1] == 0);
    let is_utf16 = sample.windows(2).filter(beside_zero).count() * 4 > sample.len() * 3;
    let is_control = |byte: &&u8| {
        matches!(**byte, 0..=8 | 0x0e..=0x19) && options.delimiter != Some(char::from(**byte))
    };
    // Sound text has control characters too, as when a crash leaves a run of zeros in a log.
    let is_unsound = !head.undecodable.is_empty() || sample.iter().take(4).any(|b| is_control(&b));
    let controls = sample.iter().filter(is_control).count();
    if is_unsound && !is_utf16 && controls * BYTES_PER_CONTROL > sample.len() {
        return Err(unreadable(
            "binary data, but not Parquet, Arrow or OTLP protobuf; export it as one of those, or \
             as CSV or JSON Lines",
        ));
    }
    Ok(())
}

/// Refuses text of a known kind that is no input format. `evidence` is that for the likeliest one.
pub(super) fn refuse_text(
    head: &Block,
    evidence: Evidence,
    options: &ReadingOptions,
) -> Result<()> {
    let describes_table = options.delimiter.is_some()
        || options.header_line.is_some()
        || !options.column_names.is_empty();
    let what = if is_jaeger(head) {
        "Jaeger's JSON, which is neither OTLP nor a record per span; export the traces as OTLP, \
         as the OpenTelemetry Collector's file exporter does, or write a JSON line per span with \
         jq -c '(.data // [.])[] | .processes as $p | .spans[] | .service_name = \
         $p[.processID].serviceName'"
    } else if describes_table {
        return Ok(());
    } else if head.text.starts_with("#separator ") {
        "a Zeek log, whose header is not that of CSV or TSV; convert it with zeek-cut -m, \
         or have Zeek write JSON Lines with LogAscii::use_json=T"
    } else if evidence <= Evidence::Shape && is_plain_text(head, evidence) {
        "plain text, such as a log, and not CSV, JSON Lines or another format with named fields; \
         parse its lines into JSON Lines or OTLP first, as Vector or the OpenTelemetry \
         Collector's filelog receiver does. If it is a table, give its delimiter= \
         and, if it has no header, its column_names="
    } else {
        return Ok(());
    };
    Err(unreadable(what))
}

fn is_jaeger(head: &Block) -> bool {
    let has = |key: &str| head.text.contains(key);
    matches!(first_key(head), Some("data" | "traceID"))
        && ["\"spans\"", "\"spanID\"", "\"processID\""]
            .into_iter()
            .all(has)
}

/// Whether most lines begin with several words, and no header stands above a table.
fn is_plain_text(head: &Block, evidence: Evidence) -> bool {
    let lines = head.text.lines().map(str::trim);
    let lines: Vec<_> = lines
        .filter(|line| !line.is_empty())
        .take(SAMPLE_LINES)
        .collect();
    let is_most = |count: usize| count * 2 > lines.len();
    let is_prose = |line: &&&str| {
        let without_commas = LOG_MARK.replace(line, "time ");
        let first_cell = without_commas.split(DELIMITERS).next().unwrap_or_default();
        // A sample of Prometheus's text has three words too.
        let is_no_sample = LOG_MARK.is_match(line) && !first_cell.contains("=\"");
        first_cell.split_whitespace().nth(2).is_some()
            && (evidence == Evidence::None || is_no_sample)
    };
    let has_header = |delimiter: char| {
        let count = |line: &&str| memchr_iter(delimiter as u8, line.as_bytes()).count();
        let counts: Vec<_> = lines.iter().map(count).collect();
        lines.iter().zip(&counts).any(|(line, &least)| {
            least > 0
                && !line.starts_with(|c: char| c.is_ascii_digit())
                && !LOG_MARK.is_match(line)
                && is_most(counts.iter().filter(|count| **count >= least).count())
        })
    };
    if DELIMITERS.into_iter().any(has_header) {
        return false;
    }
    let starts_as_log = lines
        .first()
        .is_some_and(|line| is_prose(&line) && LOG_MARK.is_match(line));
    let is_log =
        starts_as_log && is_most(lines.iter().filter(|line| LOG_MARK.is_match(line)).count());
    is_log || is_most(lines.iter().filter(is_prose).count())
}

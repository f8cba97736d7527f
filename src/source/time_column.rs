//! Which of a text file's columns hold its time, going by their names and first cells.

use super::cells::Times;

/// Folded names of time columns, the likeliest first.
pub(super) const TIME_NAMES: [&str; 9] = [
    "timestamp",
    "timestampsecs",
    "@timestamp",
    "datetime",
    "time",
    "ts",
    "eventtime",
    "epoch",
    "date",
];
/// How many cells of a column must agree on what it holds.
const LOOKED_AT: usize = 5;

/// A column that may be the time.
pub(super) struct TimeCandidate<'a> {
    /// Its folded name.
    pub name: &'a str,
    /// Its cells that are not empty, in the file's first records.
    pub cells: &'a [&'a str],
    /// Whether the sort schema names it.
    pub is_sorted: bool,
}

impl TimeCandidate<'_> {
    fn holds(&self, is_such: impl Fn(&str) -> bool) -> bool {
        !self.cells.is_empty() && self.cells.iter().take(LOOKED_AT).all(|cell| is_such(cell))
    }

    fn holds_days(&self) -> bool {
        let is_named = self.name.starts_with("date");
        self.holds(|cell| {
            !cell.contains(':') && (Times::is_date(cell) || (is_named && cell.len() <= 8))
        })
    }

    fn holds_clocks(&self, follows_date: bool) -> bool {
        let starts = |words: &[&str]| words.iter().any(|word| self.name.starts_with(word));
        let is_digits = |cell: &str| cell.len() <= 6 && cell.bytes().all(|b| b.is_ascii_digit());
        let is_length = starts(&["duration", "elapsed", "uptime", "runtime", "timetaken"]);
        let is_placed = (follows_date || starts(&["time", "clock", "hour"])) && !is_length;
        let is_named = ["time", "hour"].contains(&self.name) || self.name.starts_with("time(utc");
        (is_placed && self.holds(Times::is_clock)) || (is_named && self.holds(is_digits))
    }

    fn holds_times(&self) -> bool {
        let is_named = self.name.contains("time") || self.name.starts_with("start");
        self.holds(|cell| Times::is_date(cell) || (is_named && Times::is_epoch(cell)))
    }
}

/// The position of the time column, or those of a date and of its time of day. `expected` is a name
/// that goes before the usual ones.
pub(super) fn choose(columns: &[TimeCandidate], expected: Option<&str>) -> Vec<usize> {
    let positions = || 0..columns.len();
    let named: Vec<_> = (expected.into_iter().chain(TIME_NAMES))
        .filter_map(|name| positions().find(|&at| columns[at].name == name))
        .collect();
    // A likelier name counts for nothing if few records have it, or if it holds no times.
    let filled = |&at: &usize| columns[at].cells.len();
    let most = named.iter().map(filled).max().unwrap_or(0);
    let common = || named.iter().copied().filter(|at| filled(at) * 2 >= most);
    let is_whole = |&at: &usize| columns[at].holds_times() && !columns[at].holds_days();
    if let Some(at) = common().find(is_whole) {
        return vec![at];
    }
    let by_name = common().next();
    let days = || positions().filter(|&at| columns[at].holds_days());
    let day = days().find(|at| named.contains(at)).or(days().next());
    if let Some(day) = day
        && let Some(clock) = positions().find(|&at| columns[at].holds_clocks(at == day + 1))
        && by_name.is_none_or(|at| at == day || at == clock)
    {
        return vec![day, clock];
    }
    let timed: Vec<_> = positions()
        .filter(|&at| columns[at].holds_times())
        .collect();
    let whole: Vec<_> = timed.iter().copied().filter(is_whole).collect();
    let only = |among: &[usize], is_it: &dyn Fn(&TimeCandidate) -> bool| {
        let mut found = among.iter().copied().filter(|&at| is_it(&columns[at]));
        found.next().filter(|_| found.next().is_none())
    };
    let by_cells = only(&whole, &|column| column.name.starts_with("time"));
    let chosen = match by_name {
        // A date alone would put every row at midnight.
        Some(at) if columns[at].holds_days() => by_cells.or(by_name),
        Some(_) => by_name,
        None => (only(&timed, &|column| column.is_sorted).or(by_cells))
            .or(only(&timed, &|_| true))
            .or(only(&whole, &|column| column.name.starts_with("start"))),
    };
    chosen.into_iter().collect()
}

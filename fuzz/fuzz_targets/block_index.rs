//! No bytes make the reader of a block's index panic. It is told to pass over the checksums, which
//! would turn nearly every input away. Seed the corpus with the `index` files of small blocks.

#![no_main]

use libfuzzer_sys::fuzz_target;
use sortsplit::model::selector::Selector;
use sortsplit::prometheus::tsdb::count_series;

fuzz_target!(|bytes: &[u8]| {
    let some = Selector::parse(r#"{__name__=~".+",job!="a"}"#).expect("it is a selector");
    let _ = count_series(bytes, &Selector::default());
    let _ = count_series(bytes, &some);
});

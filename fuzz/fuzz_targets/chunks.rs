//! A chunk is refused, or gives samples that can be encoded and decoded again.

#![no_main]

use libfuzzer_sys::fuzz_target;
use sortsplit::prometheus::chunk::{Samples, decode, encode};

fuzz_target!(|bytes: &[u8]| {
    let (mut first, mut second) = (Samples::default(), Samples::default());
    if let Some((encoding, data)) = bytes.split_first()
        && decode(encoding % 7, data, &mut first).is_ok()
    {
        encode(&first.times_ms, &first.values, &first.histograms, |chunk| {
            assert_eq!(decode(chunk.encoding, chunk.data, &mut second), Ok(()));
        });
        assert_eq!(first.times_ms, second.times_ms);
        let digests = |samples: &Samples| -> Vec<_> {
            let each = samples.histograms.iter();
            each.map(|(time, own)| (*time, own.digest())).collect()
        };
        assert_eq!(digests(&first), digests(&second));
    }
});

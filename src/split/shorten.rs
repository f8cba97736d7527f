//! Shortens the bounds of long strings, so that they are still bounds.

use arrow::datatypes::DataType;

/// A prefix of `min`, and a prefix of `max` with its last unit raised, each of about `limit` bytes.
/// Text stays valid UTF-8. A maximum that cannot be raised stays whole.
pub fn bounds(min: &[u8], max: &[u8], data_type: &DataType, limit: usize) -> (Vec<u8>, Vec<u8>) {
    let is_text = *data_type == DataType::Utf8;
    let head = |value: &[u8]| {
        let head = &value[..value.len().min(limit)];
        let valid = head
            .utf8_chunks()
            .next()
            .map_or(0, |chunk| chunk.valid().len());
        head[..if is_text && value.len() > limit {
            valid
        } else {
            head.len()
        }]
            .to_vec()
    };
    let raised = match max.len() > limit {
        true if is_text => String::from_utf8(head(max))
            .ok()
            .and_then(raise_text)
            .map(String::into_bytes),
        true => raise_bytes(head(max)),
        false => None,
    };
    (head(min), raised.unwrap_or_else(|| max.to_vec()))
}

fn raise_text(mut text: String) -> Option<String> {
    loop {
        // A range of characters steps over the surrogates.
        if let Some(next) = (text.pop()?..=char::MAX).nth(1) {
            text.push(next);
            return Some(text);
        }
    }
}

fn raise_bytes(mut bytes: Vec<u8>) -> Option<Vec<u8>> {
    loop {
        if let Some(next) = bytes.pop()?.checked_add(1) {
            bytes.push(next);
            return Some(bytes);
        }
    }
}

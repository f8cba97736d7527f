//! A point in the space that a search explores.

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum TimePlace {
    NewestFirst,
    OldestFirst,
    /// Ahead of the keys, oldest first.
    Leading,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Order {
    /// Positions in [`super::keys::Keys`].
    pub keys: Vec<usize>,
    /// Whether `timeseries_id` follows the keys.
    pub id: bool,
    pub time: TimePlace,
}

/// The orders that end earlier, lack one key, or differ in `timeseries_id` or in time.
pub(super) fn reshapings(order: &Order) -> Vec<Order> {
    let with = |keys: Vec<usize>, id, time| Order { keys, id, time };
    let Order { keys, id, time } = order;
    let mut orders = vec![with(keys.clone(), !id, *time)];
    for place in [
        TimePlace::NewestFirst,
        TimePlace::OldestFirst,
        TimePlace::Leading,
    ] {
        orders.push(with(keys.clone(), *id, place));
    }
    for at in 0..keys.len() {
        orders.push(with([&keys[..at], &keys[at + 1..]].concat(), *id, *time));
        orders.extend([false, true].map(|id| with(keys[..at].to_vec(), id, *time)));
    }
    orders
}

//! The order of a run's calls.

use std::collections::BTreeMap;

/// Takes records in the order of their times. A clock may step back, and a count does not, so each process's calls take
/// their places in the order of `seq`, unless it has begun to count again. `call` gives a call's writer and `seq`.
pub fn order_each_writer<T, W: Ord>(records: &mut Vec<T>, call: impl Fn(&T) -> Option<(W, u64)>) {
    let mut by_writer = BTreeMap::<_, Vec<_>>::new();
    for (at, (writer, seq)) in records.iter().enumerate().filter_map(|(at, record)| Some((at, call(record)?))) {
        by_writer.entry(writer).or_default().push((seq, at));
    }
    let mut order: Vec<_> = (0..records.len()).collect();
    for by_time in by_writer.into_values() {
        let mut by_seq = by_time.clone();
        by_seq.sort();
        if by_seq.array_windows().all(|[a, b]| a.0 < b.0) {
            by_time.iter().zip(by_seq).for_each(|((_, place), (_, call))| order[*place] = call);
        }
    }
    let mut taken: Vec<_> = records.drain(..).map(Some).collect();
    records.extend(order.into_iter().filter_map(|at| taken[at].take()));
}

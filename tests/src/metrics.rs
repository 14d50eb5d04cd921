//! Reads values out of the Prometheus text format.

/// Sums the series in `page` that have the name and all the labels of `selector`, which looks
/// like `name` or `name{label="value"}`. `None` if there is no such series.
pub(crate) fn sum(page: &str, selector: &str) -> Option<f64> {
    let (name, labels) = split(selector);
    let samples = page.lines().filter(|line| !line.starts_with('#'));
    samples
        .filter_map(|line| line.rsplit_once(' '))
        .filter(|(series, _)| {
            let (its_name, its_labels) = split(series);
            its_name == name && labels.iter().all(|label| its_labels.contains(label))
        })
        .map(|(_, value)| value.parse::<f64>().expect("a sample's value"))
        .reduce(|total, value| total + value)
}

fn split(series: &str) -> (&str, Vec<&str>) {
    match series.trim_end_matches('}').split_once('{') {
        Some((name, labels)) => (name, labels.split(',').collect()),
        None => (series, Vec::new()),
    }
}

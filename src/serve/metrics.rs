//! The text of `/metrics`.

/// Metrics in Prometheus's text format.
#[derive(Default)]
pub(super) struct Exposition(pub String);

impl Exposition {
    /// Begins a metric. `kind` is "counter" or "gauge".
    pub fn family(&mut self, name: &str, kind: &str, help: &str) {
        self.0 += &format!("# HELP {name} {help}\n# TYPE {name} {kind}\n");
    }

    pub fn sample(&mut self, name: &str, labels: &[(&str, &str)], value: f64) {
        let pairs = labels.iter().map(|(label, text)| {
            let text = text.replace('\\', r"\\").replace('"', "\\\"");
            format!("{label}=\"{}\"", text.replace('\n', r"\n"))
        });
        self.0 += &match labels {
            [] => format!("{name} {value}\n"),
            _ => format!("{name}{{{}}} {value}\n", Vec::from_iter(pairs).join(",")),
        };
    }
}

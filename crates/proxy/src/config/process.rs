//! Reads the tables that concern the whole process: `[runtime]` and `[log]`.

use std::num::NonZeroUsize;
use std::time::Duration;

use tracing::level_filters::LevelFilter;

use super::quantity::delay;
use super::setting::{Result, Setting, keys};
use super::{Log, Pin, Runtime};

/// The size of the C library's CPU set, which bounds both the workers and the CPU numbers.
const MOST_CPUS: usize = 1024;

pub(super) fn runtime(table: &Setting) -> Result<Runtime> {
    keys!(table => workers, pin, steering, drain_delay, drain_timeout);
    steering.or((), |s| s.choice(&[("hash", ())], &["cpu", "least_loaded"]))?;
    let mut count = workers.or(None, |s| s.unless("auto", |s| s.integer(1..=MOST_CPUS)))?;
    let pinning = pin.or(Pin::Auto, pinning)?;
    if let Pin::Cpus(cpus) = &pinning {
        let count = *count.get_or_insert(cpus.len());
        if count != cpus.len() {
            let listed = cpus.len();
            return Err(pin.error(format_args!(
                "expected one CPU for each worker, but `workers` is {count} and the list has {listed}"
            )));
        }
    }
    Ok(Runtime {
        workers: count.and_then(NonZeroUsize::new),
        pin: pinning,
        drain_delay: drain_delay.or(Duration::ZERO, delay)?,
        drain_timeout: drain_timeout.or(Duration::from_secs(25), delay)?,
    })
}

fn pinning(setting: &Setting) -> Result<Pin> {
    if setting.is_list() {
        let mut cpus = Vec::new();
        for item in setting.one_or_more()? {
            let cpu = item.integer(0..=MOST_CPUS - 1)?;
            if cpus.contains(&cpu) {
                return Err(item.error(format_args!("CPU {cpu} is listed twice")));
            }
            cpus.push(cpu);
        }
        return Ok(Pin::Cpus(cpus));
    }
    match (setting.as_boolean(), setting.as_text()) {
        (Some(true), _) => Ok(Pin::Always),
        (Some(false), _) => Ok(Pin::Never),
        (_, Some("auto")) => Ok(Pin::Auto),
        _ => Err(setting.expected_one_of(r#""auto", true, false or a list of CPUs"#, &["auto"])),
    }
}

pub(super) fn log(table: &Setting) -> Result<Log> {
    const LEVELS: &[(&str, LevelFilter)] = &[
        ("off", LevelFilter::OFF),
        ("error", LevelFilter::ERROR),
        ("warn", LevelFilter::WARN),
        ("info", LevelFilter::INFO),
        ("debug", LevelFilter::DEBUG),
        ("trace", LevelFilter::TRACE),
    ];
    keys!(table => level, access, access_format);
    if access.or("off", |s| s.text(r#""off""#, Some))? != "off" {
        return Err(access.unsupported("an access log"));
    }
    access_format.or((), |s| s.choice(&[("combined", ())], &["json"]))?;
    Ok(Log {
        level: level.or(LevelFilter::INFO, |s| s.choice(LEVELS, &[]))?,
    })
}

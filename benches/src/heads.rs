//! Races of the parsers over request and response heads, singly and shuffled.

use std::hint::black_box;
use std::path::Path;
use std::rc::Rc;

use throughline_parser::{Field, Method, RequestParser, ResponseParser, Rules, Status};

use crate::peers::{self, SLOTS};
use crate::{Race, Runner};

/// Enough heads that a branch predictor cannot learn their order.
const SHUFFLED_LEN: usize = 1 << 16;

type Head = Rc<[u8]>;

pub(crate) fn races() -> Vec<Race> {
    let (requests, responses) = (read("heads"), read("responses"));
    let web = Rules::web();
    let narrowed = Rules::web()
        .with_target(web.target().without(b"@<>"))
        .with_field_value(web.field_value().without(b"$<>"));
    let named = narrowed
        .clone()
        .with_field("user-agent", web.field_value().without(b"$`"))
        .expect("a valid name");

    let mut races = Vec::new();
    for (name, rules) in
        [("shuffled", &web), ("shuffled-narrowed", &narrowed), ("shuffled-named", &named)]
    {
        races.push(request_race(name, shuffled(&requests), rules.clone()));
    }
    races.extend(
        requests.into_iter().map(|(name, head)| request_race(&name, vec![head], web.clone())),
    );
    races.push(response_race("shuffled", shuffled(&responses)));
    races.extend(responses.into_iter().map(|(name, head)| response_race(&name, vec![head])));
    races
}

fn request_race(name: &str, heads: Vec<Head>, rules: Rules) -> Race {
    let (mut parser, mut slots) = (RequestParser::new(), [Field::EMPTY; SLOTS]);
    let ours = move |head: &[u8]| match black_box(&parser.parse(&rules, head, &mut slots)) {
        Ok(Status::Complete(request)) => Some(request.len),
        _ => None,
    };
    let runners = vec![
        runner("throughline", &heads, ours),
        runner("picohttpparser", &heads, peers::pico_request),
        runner("httparse", &heads, peers::httparse_request),
    ];
    Race { name: format!("request/{name}"), items: heads.len() as u64, runners }
}

fn response_race(name: &str, heads: Vec<Head>) -> Race {
    let (rules, mut parser, mut slots) =
        (Rules::web(), ResponseParser::new(), [Field::EMPTY; SLOTS]);
    let ours =
        move |head: &[u8]| match black_box(&parser.parse(&rules, Method::Get, head, &mut slots)) {
            Ok(Status::Complete(response)) => Some(response.len),
            _ => None,
        };
    let runners = vec![
        runner("throughline", &heads, ours),
        runner("picohttpparser", &heads, peers::pico_response),
        runner("httparse", &heads, peers::httparse_response),
    ];
    Race { name: format!("response/{name}"), items: heads.len() as u64, runners }
}

fn runner(
    name: &'static str,
    heads: &[Head],
    mut parse: impl FnMut(&[u8]) -> Option<usize> + 'static,
) -> Runner {
    let heads = heads.to_vec();
    Runner::new(name, move || heads.iter().all(|head| parse(black_box(head)) == Some(head.len())))
}

/// The heads in a folder by name, each without any body that was captured after it.
fn read(folder: &str) -> Vec<(String, Head)> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join(folder);
    let mut heads = Vec::new();
    for entry in folder.read_dir().expect("the folder of heads") {
        let path = entry.expect("a folder entry").path();
        let bytes = std::fs::read(&path).expect("a readable head");
        let len = bytes.windows(4).position(|four| four == b"\r\n\r\n").expect("a whole head") + 4;
        heads.push((
            path.file_stem().expect("a file name").to_string_lossy().into_owned(),
            bytes[..len].into(),
        ));
    }
    heads.sort();
    heads
}

fn shuffled(heads: &[(String, Head)]) -> Vec<Head> {
    let mut state = 1u64;
    let draw = || {
        // Knuth's linear congruential generator; the high bits are the random ones.
        state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        heads[(state >> 33) as usize % heads.len()].1.clone()
    };
    std::iter::repeat_with(draw).take(SHUFFLED_LEN).collect()
}

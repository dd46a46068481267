//! The reader of events agrees with a plain reading of the HTML standard, however the stream is cut.

use callgate_mcp::wire::Events;

use crate::Target;

pub const TARGET: Target = Target {
    name: "sse",
    check,
    seeds: &[
        "\u{feff}data: a\r\ndata:b\r\n\r\n: comment\nid: 7\nretry: 100\n\nevent: ping\ndata: x\n\n",
        "event: message\rid\rdata\rdata: {}\r\rdata: cut",
        "id: 1\n\nid: a\0b\nretry: +5\n\n\u{feff}data: late mark\n\n",
    ],
};

fn check(input: &[u8]) {
    let Ok(text) = str::from_utf8(input) else { return drop(read(input, 3)) };
    for chunk in [1, 7, usize::MAX] {
        assert_eq!(read(input, chunk), model(text));
    }
}

#[derive(Debug, Default, PartialEq)]
struct Read {
    messages: Vec<Vec<u8>>,
    last_id: Vec<u8>,
    retry: Option<u128>,
}

fn read(input: &[u8], chunk: usize) -> Read {
    let (mut events, mut messages) = (Events::default(), Vec::new());
    for chunk in input.chunks(chunk) {
        events.push(chunk);
        messages.extend(std::iter::from_fn(|| events.take().unwrap()).map(Vec::from));
    }
    Read {
        messages,
        last_id: events.last_id.unwrap_or_default().into(),
        retry: events.retry.map(|wait| wait.as_millis()),
    }
}

fn model(text: &str) -> Read {
    let text = text.strip_prefix('\u{feff}').unwrap_or(text).replace("\r\n", "\n").replace('\r', "\n");
    let (mut read, mut data, mut kind, mut id) = (Read::default(), Vec::new(), "", "");
    for line in text.split_inclusive('\n').filter_map(|line| line.strip_suffix('\n')) {
        let (name, value) = line.split_once(':').unwrap_or((line, ""));
        let value = value.strip_prefix(' ').unwrap_or(value);
        match name {
            _ if line.is_empty() => {
                let message = std::mem::take(&mut data).join("\n");
                let counts = matches!(std::mem::take(&mut kind), "" | "message") && !message.is_empty();
                read.messages.extend(counts.then(|| message.into()));
                read.last_id = id.into();
            }
            "data" => data.push(value),
            "event" => kind = value,
            "id" if !value.contains('\0') => id = value,
            "retry" if value.bytes().all(|byte| byte.is_ascii_digit()) => {
                read.retry = value.parse::<u64>().ok().map(u128::from).or(read.retry);
            }
            _ => {}
        }
    }
    read
}

//! Prints how fast all detectors scan the given files, or else generated texts, on one core:
//! `cargo run --release --example throughput [FILE…]`.
//!
//! Each figure is the best of many runs, which leaves out the time that other processes took.

use std::hint::black_box;
use std::time::{Duration, Instant};

use callgate_detect::Detector;

const SIZE: usize = 100_000;
const ENGLISH: &str = "the order was packed at our northern warehouse and left with a morning courier, who reported \
    that 12 of its boxes had been moved to another van because heavy rain closed one bridge; nobody expects delay.";
const POLISH: &str = "zamówienie spakowano w północnym magazynie i wysłano porannym kurierem, który zgłosił, że 12 \
    paczek przeniesiono do innego samochodu, ponieważ ulewa zamknęła most; nikt nie spodziewa się opóźnień.";
const PERSIAN: &str = "سفارش در انبار شمالی بسته بندی شد و با پیک صبح رفت، که گزارش داد ۱۲ جعبه به خودروی دیگری \
    منتقل شده است زیرا باران شدید یک پل را بست؛ کسی انتظار تأخیر بیشتری ندارد.";

struct Random(u64);

impl Random {
    fn below(&mut self, limit: u64) -> u64 {
        self.0 = self.0.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (self.0 >> 11) % limit
    }
}

fn fill(mut piece: impl FnMut(&mut Random) -> String) -> String {
    let (mut text, mut random) = (String::new(), Random(1));
    while text.len() < SIZE {
        text += &piece(&mut random);
    }
    text
}

fn prose(words: &str) -> String {
    let words: Vec<_> = words.split(' ').collect();
    fill(|random| {
        let word = words.get(random.below(words.len() as u64) as usize).unwrap_or(&"");
        format!("{word}{}", if random.below(64) == 0 { "\n" } else { " " })
    })
}

fn log_line(random: &mut Random) -> String {
    let [minute, second, host, milliseconds, size] = [60, 60, 250, 1000, 90_000].map(|limit| random.below(limit));
    let (request, order) = (random.below(1 << 48), random.below(100_000_000));
    format!(
        "2026-03-14T09:{minute:02}:{second:02}.{milliseconds:03}Z INFO gateway request={request:012x} \
         peer=10.2.0.{host} GET /api/orders/{order} status=200 bytes={size} finished in {milliseconds} ms\n"
    )
}

fn row(random: &mut Random) -> String {
    let (id, time) = ((1 << 52) + random.below(1 << 52), 1_770_000_000_000 + random.below(1 << 32));
    let [price, cents, count] = [900, 100, 50].map(|limit| random.below(limit));
    format!(r#"{{"id":{id},"timestamp":{time},"price":{price}.{cents},"quantity":{count},"trace":"{id}"}},"#)
}

fn best(mut work: impl FnMut()) -> Duration {
    let (begun, mut best) = (Instant::now(), Duration::MAX);
    while begun.elapsed() < Duration::from_millis(200) {
        let start = Instant::now();
        work();
        best = best.min(start.elapsed());
    }
    best
}

fn report(name: &str, bytes: usize, time: Duration) {
    let micros = time.as_secs_f64() * 1e6;
    println!("{name:<34}{:>7.0} MB/s{micros:>10.2} µs", bytes as f64 / micros);
}

fn main() -> Result<(), String> {
    let start = Instant::now();
    let detector = Detector::new(&[], &[])?;
    black_box(detector.scan("write to jan@example.com", None, &mut |_| None));
    println!("{:<46}{:>10.2} µs", "first use", start.elapsed().as_secs_f64() * 1e6);

    let scan = |name: &str, text: &str| {
        report(name, text.len(), best(|| drop(black_box(detector.scan(black_box(text), None, &mut |_| None)))));
    };
    if std::env::args().len() > 1 {
        return std::env::args().skip(1).try_for_each(|path| {
            std::fs::read_to_string(&path).map(|text| scan(&path, &text)).map_err(|error| format!("{path}: {error}"))
        });
    }
    let scan_json = |name: &str, json: &str, times: u32| {
        let once = |_| drop(black_box(detector.scan_json(black_box(json), &mut |_| None)));
        report(name, json.len(), best(|| (0..times).for_each(once)) / times);
    };
    let result = |text: &str| serde_json::json!({ "content": [{ "type": "text", "text": text }] }).to_string();
    let rows = format!("[{}{{}}]", fill(row));

    scan("English prose", &prose(ENGLISH));
    scan("Polish prose", &prose(POLISH));
    scan("Persian prose", &prose(PERSIAN));
    scan("logs", &fill(log_line));
    scan("number-heavy JSON as text", &rows);
    scan_json("number-heavy JSON", &rows, 1);
    scan_json("result with prose", &result(&prose(ENGLISH)), 1);
    scan_json("result with logs", &result(&fill(log_line)), 1);
    scan_json("result with JSON in its text", &result(&rows), 1);
    let small = prose(ENGLISH).chars().take(160).collect::<String>();
    scan_json("small result", &result(&small), 100);
    let call = r#"{"nonce":"abcdefghij","amount":412,"large":false,"quantity":2,"currency":"EUR","note":"leave it at the door"}"#;
    scan_json("small call", call, 100);
    for piece in
        ["1", "1 ", "1234 ", "a@", "a@b.co ", "password=", "sk-", "[", "{\"a\":", "\\", "\"\\", "pesel,a\n", "-"]
    {
        scan(&format!("repeated {piece:?}"), &piece.repeat(SIZE / piece.len()));
    }
    Ok(())
}

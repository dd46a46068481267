//! What each class finds, and what it leaves alone.

use crate::{check, masked};

#[test]
fn national_numbers_need_their_checksum_and_a_name() {
    check(&[
        "PESEL «pesel|44051401359», a nie PESEL 44051401358",
        "«pesel|44051401359» to mój PESEL",
        "PESEL«pesel|44051401359» «pesel|02070803628»",
        "PESEL: «pesel|４４０５１４０１３５９»",
        "PESEL 44133101357",
        "44051401359 and 8567346215",
        "NIP «nip|856-734-62-15», VAT «nip|PL8567346215», tax_id=«nip|8567346215»",
        "REGON «regon|192598184», REGON «regon|12345678512347»",
        "dowód osobisty «id-card|ABA300000», ID card «id-card|ABA 300000»",
        "ticket ABA300000",
        "کد ملی: «national-code|۰۰۱۲۳۴۵۶۷۹» و کد ملي «national-code|٠٠١-٢٣٤٥٦٧-٩»",
        "SSN «ssn|536904399», «ssn|536-90-4399», SSN 666-90-4399",
    ]);
}

#[test]
fn cards_and_accounts_are_found_however_they_are_grouped() {
    check(&[
        "«card|4111111111111111»",
        "paid with «card|4111 1111 1111 1111» 12/28",
        "«card|4111\u{a0}1111\u{a0}1111\u{a0}1111», «card|3782-822463-10005».",
        "«card|۴۱۱۱-۱۱۱۱-۱۱۱۱-۱۱۱۱»",
        "4111 1111 1111 1112",
        "Ticket 12: «card|4111111111111111»",
        "order 4111111111111111, 0.4111111111111111",
        "«iban|GB82 WEST 1234 5698 7654 32» or «iban|pl61109010140000071219812874»",
        "na «iban|61 1090 1014 0000 0712 1981 2874»",
        "GB83WEST12345698765432",
    ]);
}

#[test]
fn contact_details_are_found() {
    check(&[
        "write to «email|jan@example.com». Or <«email|o'neil+x@mail.example.co.uk»>, '«email|żaneta@example.pl»'",
        "«phone|+48 601 234 567», «phone|+48601234567», «phone|(212) 555-0142», «phone|212-555-0142x12»",
        "tel. «phone|601 234 567»",
        "call me on «phone|0490 39 07 81»",
        "موبایل «phone|۰۹۱۲۳۴۵۶۷۸۹»",
        "601 234 567",
        "the author of the ticket <«email|jan@example.com»>",
    ]);
}

#[test]
fn what_machines_write_stays() {
    check(&[
        "phone 10.20.30.140 called 2026-03-14 09:15:00 +0100, ts=1770000000123",
        "550e8400-e29b-41d4-a716-446655440000 on sw-12.example.com, serial 212-555-0142",
        "pkg@1.2.3 git@example.com:a/b.git icon@2x.png ssh root@db.example.com",
        "Author: Jan Kowalski <jan@example.com>",
        "call 601234567 failed",
        "authors = [\"Jan <jan@example.com>\"]",
        "# Copyright 2020 jan@example.com",
        "password = get_password()\ntoken: String,\npassword: str\nconnect(password=password)",
        "password = \"changeme\"\nDB_PASSWORD=${DB_PASSWORD}\npostgres://u:${PW}@db.example.com/x",
        "password = \"[[masked:password:3f9a1c2e7b4d]]\" phone: [[masked:phone:123456789012]]",
        "home_address: [[masked:address:3f9a1c2e7b4d]]",
        r#"{"next_token": "a1b2c3d4e5f6g7h8", "password": {"type": "string"}}"#,
    ]);
}

#[test]
fn in_a_source_file_only_an_address_that_is_a_value_is_found() {
    check(&[
        "\"\"\"A parser.\n\nSend fixes to ewa@example.com.\n\"\"\"\nimport os\nOWNER = '«email|jan@example.com»'",
        "# Report\n\nIt came from «email|ewa@example.com» today.\n\n```\nimport os\nprint(os.name)\n```",
    ]);
}

#[test]
fn passwords_are_found_in_urls_and_assignments() {
    check(&[
        "postgres://u:«password|pw»@host/db",
        "postgres://u:«password|p@ss1»@db.example.com/db",
        "DB_PASSWORD=«password|swordfish»\nPORT=1",
        "password: «password|hunter2»",
        "DB_PASSWORD=«password|my_password»",
        "mysql://root:«password|password»@db/x",
        "-[ RECORD 1 ]--\npassword | «password|swordfish»",
        "JWT_SECRET=«secret|correcthorse»",
        "password = \"«password|correct horse»\"",
        "Server=x;Password=«password|Tr0ub4dor»;Database=y",
        "api_key: «secret|a1b2c3d4e5f6»",
        "Authorization: Bearer «secret|a1b2c3d4e5f6»",
    ]);
}

#[test]
fn tokens_are_found_at_every_offset() {
    let body = "a1B2".repeat(9);
    let tokens = [
        format!("ghp_{body}"),
        format!("AKIA{}", "A2B3".repeat(4)),
        format!("xoxb-123456789012-1234567890123-{body}"),
        format!("sk-ant-api03-{body}"),
        format!("eyJ{body}.eyJ{body}.{body}"),
    ];
    for (token, offset) in tokens.iter().flat_map(|token| (0..140).map(move |offset| (token, offset))) {
        let lead = " ".repeat(offset);
        assert_eq!(masked(&format!("{lead}{token}.")), format!("{lead}<secret>."));
    }
}

#[test]
fn a_private_key_is_found_whole_or_cut_off() {
    let armour = |side| format!("-----{side} RSA PRIVATE KEY-----");
    let (begin, end, line) = (armour("BEGIN"), armour("END"), "Ab1+".repeat(16));
    assert_eq!(masked(&format!("a\n{begin}\n{line}\nAb==\n{end}\nb")), "a\n<private-key>\nb");
    assert_eq!(masked(&format!("{begin}\n{line}\n{line}")), "<private-key>");
    check(&[&format!("starts_with(\"{begin}\") && ends_with(\"{end}\")")]);
}

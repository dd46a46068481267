//! Paging ends, and says whether it reached the end.

use serde_json::json;

use super::*;

/// Serves rows 0 to `total`, two to a page, in every style at once.
async fn paged(total: usize) -> Server {
    Server::start(move |received| {
        let body: Value = serde_json::from_str(&received.body).unwrap_or_default();
        let number = |key| received.param(key).map(|text| text.parse::<usize>().unwrap());
        let from = number("from").or(number("page").map(|page| 2 * (page - 1)));
        let from = from.or(body["variables"]["from"].as_u64().map(|from| from as usize)).unwrap_or(0);
        let rows: Vec<_> = (from..total.min(from + 2)).map(|id| json!({ "id": id })).collect();
        let cursor = Some(from + 2).filter(|next| *next < total);
        let next = cursor.map(|from| format!("h?from={from}"));
        let link =
            next.as_ref().map_or(String::new(), |next| format!("<h?a=1,2>; rel=\"first\", <{next}>; rel=\"next\""));
        with(200, ("link", &link), json!({ "data": rows, "next": next, "cursor": cursor, "total": total, "same": 2 }))
    })
    .await
}

/// The number of rows, whether there are more, and the number of requests.
async fn outcome(total: usize, more: &str) -> (usize, bool, usize) {
    let server = paged(total).await;
    let api = server.api(r#"post."/g".queries.q = "{ a }""#);
    let (rows, cut) = fetch(&api, &format!(r#"rows = "data", fields = ["id"], {more}"#), json!({})).await.unwrap();
    let rows: Vec<Value> = serde_json::from_str(&format!("[{rows}]")).unwrap();
    assert!(rows.iter().enumerate().all(|(at, row)| row["id"] == at), "{more}");
    (rows.len(), cut, server.targets().len())
}

#[tokio::test]
async fn every_style_reaches_the_end() {
    for (page, requests) in [
        (r#"by = "link""#, 3),
        (r#"by = "link", next = "next""#, 3),
        (r#"by = "cursor", next = "cursor", param = "from""#, 3),
        (r#"by = "number", param = "page""#, 4),
        (r#"by = "offset", param = "from", total = "total""#, 3),
    ] {
        assert_eq!(outcome(5, &format!("path = \"/h\", page = {{ {page} }}")).await, (5, false, requests), "{page}");
    }
    let graphql = r#"path = "/g", graphql = "q", page = { by = "cursor", next = "cursor", param = "from" }"#;
    assert_eq!(outcome(5, graphql).await, (5, false, 3));
}

#[tokio::test]
async fn paging_that_stops_early_says_so() {
    for (page, expected) in [
        (r#"by = "link""#, (40, true, 20)),
        (r#"by = "link", max = 2"#, (4, true, 2)),
        (r#"by = "link", max = 400"#, (100, true, 51)),
        (r#"by = "cursor", next = "same", param = "from""#, (4, true, 2)),
        (r#"by = "number", param = "ignored""#, (2, true, 2)),
        (r#"by = "link", next = "misspelt""#, (2, true, 1)),
        (r#"by = "link", next = "misspelt", total = "total""#, (2, true, 1)),
    ] {
        assert_eq!(outcome(500, &format!("path = \"/h\", page = {{ {page} }}")).await, expected, "{page}");
    }
    assert_eq!(outcome(5, "path = \"/h\"").await, (2, true, 1));
}

#[tokio::test]
async fn a_missing_page_or_a_repeated_cursor_is_the_end_unless_more_were_promised() {
    let server = Server::start(|received| match (received.param("page").as_deref(), received.param("from")) {
        (Some("2"), _) => with(404, ("a", "b"), "{}"),
        (_, from) => {
            ok(json!({ "data": Vec::from_iter(from.is_none().then(|| json!({ "id": 1 }))), "mark": "m", "total": 9 }))
        }
    })
    .await;
    let read = async |page: &str| {
        fetch(
            &server.api(""),
            &format!(r#"path = "/h", rows = "data", fields = ["id"], page = {{ {page} }}"#),
            json!({}),
        )
        .await
        .ok()
        .map(|(_, cut)| cut)
    };
    let (numbered, marked) = (r#"by = "number", param = "page""#, r#"by = "cursor", next = "mark", param = "from""#);
    assert_eq!([read(numbered).await, read(marked).await], [Some(false); 2]);
    assert_eq!(read(&format!("{numbered}, total = \"total\"")).await, None);
    assert_eq!(read(&format!("{marked}, total = \"total\"")).await, Some(true));
}

//! The arguments that a schema marks with `x-mcp-header`, whose values also travel as HTTP headers.

use serde_json::Value;

const MARK: &str = "x-mcp-header";

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Mirrored {
    /// The whole header name, in lower case.
    pub header: String,
    path: Vec<String>,
}

impl Mirrored {
    pub fn value<'a>(&self, arguments: &'a Value) -> Option<&'a Value> {
        self.path.iter().try_fold(arguments, |value, key| value.get(key)).filter(|value| !value.is_null())
    }
}

/// Nothing if any mark breaks the protocol's constraints.
pub(crate) fn mirrored(schema: &Value) -> Option<Vec<Mirrored>> {
    let mut found = Vec::new();
    collect(schema, Some(&[]), &mut found).then_some(found)
}

/// `path` is absent below any keyword but `properties`, where no mark may be.
fn collect(schema: &Value, path: Option<&[String]>, found: &mut Vec<Mirrored>) -> bool {
    let Value::Object(keywords) = schema else {
        return schema.as_array().into_iter().flatten().all(|item| collect(item, None, found));
    };
    keywords.iter().all(|(keyword, value)| match (keyword.as_str(), value) {
        (MARK, _) => mark(schema, value, path)
            .filter(|mark| found.iter().all(|other| other.header != mark.header))
            .map(|mark| found.push(mark))
            .is_some(),
        ("properties", Value::Object(properties)) => properties.iter().all(|(key, property)| {
            collect(property, path.map(|path| [path, std::slice::from_ref(key)].concat()).as_deref(), found)
        }),
        ("default" | "const" | "enum" | "examples", _) => true,
        _ => collect(value, None, found),
    })
}

fn mark(schema: &Value, name: &Value, path: Option<&[String]>) -> Option<Mirrored> {
    let is_token = |name: &&str| {
        !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"!#$%&'*+-.^_`|~".contains(&byte))
    };
    let primitive = |kind: &Value| matches!(kind.as_str(), Some("string" | "integer" | "boolean" | "null"));
    schema
        .get("type")
        .filter(|kind| kind.as_array().map_or_else(|| primitive(kind), |kinds| kinds.iter().all(primitive)))?;
    let header = format!("mcp-param-{}", name.as_str().filter(is_token)?.to_ascii_lowercase());
    Some(Mirrored { header, path: path.filter(|path| !path.is_empty())?.to_vec() })
}

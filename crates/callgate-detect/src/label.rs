//! What the name of a field or column says about its values.

use crate::cues::{self, Cues};
use crate::password::Credential;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Label {
    pub cues: Cues,
    pub credential: Option<Credential>,
    /// The restricted field that the value is in or below.
    pub field: Option<u16>,
}

impl Label {
    pub fn of(name: &str, fields: &Fields) -> Self {
        Self { cues: cues::of_name(name), credential: Credential::named(name), field: fields.find(name) }
    }

    /// The label of a member of an object that is labelled `outer`.
    pub fn within(self, outer: Self) -> Self {
        let field = outer.field.or(self.field);
        if self.cues == Cues::NEUTRAL { Self { field, ..outer } } else { Self { field, ..self } }
    }

    /// Whether any value at all may be a hit, whatever it looks like.
    pub fn is_decisive(self) -> bool {
        self.credential.is_some() || self.field.is_some()
    }

    pub fn is_telling(self) -> bool {
        self.is_decisive() || self.cues.has(Cues::PERSONAL)
    }
}

/// An operator's restricted fields, as classes with folded names.
#[derive(Debug, Default)]
pub struct Fields(Vec<(String, String)>);

impl Fields {
    pub fn new(fields: &[(String, String)]) -> Result<Self, String> {
        if u16::try_from(fields.len()).is_err() {
            return Err(format!("there are more than {} restricted fields", u16::MAX));
        }
        let fold = |(class, name): &(String, String)| match folded(name).collect::<String>() {
            name if name.is_empty() => Err(format!("a restricted field of `{class}` has no name")),
            name => Ok((class.clone(), name)),
        };
        fields.iter().map(fold).collect::<Result<_, _>>().map(Self)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// A qualified name, such as `customers.address`, also matches by its last part.
    pub fn find(&self, name: &str) -> Option<u16> {
        if self.is_empty() {
            return None;
        }
        let exact = |name| self.0.iter().position(|(_, field)| folded(name).eq(field.chars()));
        exact(name).or_else(|| exact(name.rsplit_once('.')?.1))?.try_into().ok()
    }

    pub fn class(&self, index: u16) -> &str {
        self.0.get(usize::from(index)).map_or("", |(class, _)| class)
    }
}

fn folded(name: &str) -> impl Iterator<Item = char> {
    name.chars().filter(|character| !matches!(character, '_' | '-' | ' ' | '\u{feff}')).flat_map(char::to_lowercase)
}
